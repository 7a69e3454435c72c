import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from deepmix import load
from deepmix._cli import _report, main

HOSTILE = "<img src=x onerror=alert(1)> & 'a'.png" if Path("/").is_absolute() else "a & 'b'.png"


def write(path, seed, flaw=0, margin=None):
    image = np.random.default_rng(seed).normal(128, 8, (64, 80))
    image[30:34, 40:44] += flaw
    if margin is not None:
        image[:, :10] = margin
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image.astype(np.uint8)).save(path)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("line")
    for seed in range(12):
        write(folder / f"train/{seed}.png", seed)
    for seed, (name, flaw) in enumerate(
        [("good/a.png", 0), ("good/b.png", 0), (f"spot/{HOSTILE}", 60), ("dent/c.png", -100)], 20
    ):
        write(folder / "test" / name, seed, flaw)
    arguments = ["fit", "--defects", str(folder / "train"), "-o", str(folder / "model.npz"), "-q"]
    assert main(arguments) == 0
    return folder


@pytest.fixture
def run(made, tmp_path, monkeypatch, capsys):
    shutil.copytree(made, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    capsys.readouterr()
    return lambda command: (main(command.split()), *capsys.readouterr())


pytestmark = pytest.mark.filterwarnings("default:A false_alarm_rate")  # The command prints it.


def test_fit_says_what_it_assumed_and_what_it_saved(run):
    status, out, err = run("fit --defects train -o new.npz -q --false-alarm-rate 0.05")
    assert status == 0 and f"threshold {load('new.npz').threshold_:.2f} for 5% false" in out
    assert err.startswith("deepmix: warning: A false_alarm_rate of 0.05 takes 19")


def test_verdicts_and_exit_statuses(run):
    score = load("model.npz").anomaly_scores("test/dent")[0]
    line = f"{score:.2f}\tdefective\t{Path('test/dent/c.png')}\n"
    assert run("inspect model.npz test/dent -q") == (3, line, "")
    status, out, _ = run("inspect model.npz test/good")
    assert status == 0 and [line.split("\t")[1] for line in out.splitlines()] == ["sound"] * 2
    Path("test/dent/b.png").write_text("broken")
    status, out, err = run("inspect model.npz test/dent")
    assert (status, out) == (1, line) and "b.png" in err


def test_labelled_folders_are_judged(run):
    shutil.copy("test/good/a.png", "test/spot/none.png")
    result = json.loads(run("inspect model.npz test --json")[1])
    scores = {each["image"]: each["score"] for each in result["images"]}
    sound = [score for name, score in scores.items() if "good" in name]
    flawed = [score for name, score in scores.items() if "good" not in name]
    auroc = np.mean([(np.sign(b - a) + 1) / 2 for a in sound for b in flawed])
    counts = {"n_sound": 2, "false_alarms": 0, "n_defective": 3, "missed": 1}
    assert result["evaluation"] == {"auroc": pytest.approx(auroc), **counts}
    top, left, bottom, right = result["images"][0]["regions"][0]["box"]
    assert top <= 30 and bottom >= 34 and left <= 40 and right >= 44
    for folders in ("test", "test/spot test/good test/dent train"):
        assert (
            run(f"inspect model.npz {folders}")[1]
            .splitlines()[-1]
            .startswith(f"# AUROC {auroc:.3f}")
        )


def test_the_report_is_one_page_with_the_worst_first(run, monkeypatch):
    monkeypatch.setattr(_report, "MAX_SHOWN", 3)
    Path("test/dent/broken.png").write_text("broken")
    assert run("inspect model.npz test --report out/today")[0] == 1
    (file,) = Path("out/today").iterdir()
    page = file.read_text(encoding="utf-8")
    scores = [float(score) for score in re.findall(r"Score (\d+\.\d+)", page)]
    assert len(scores) == 4 and scores == sorted(scores, reverse=True)
    assert [part.count("<img") for part in page.split("<section>")] == [0, 2, 2, 2, 0]
    assert "&amp; &#x27;" in page and "AUROC 1.000" in page and "broken.png" in page


def test_a_report_replaces_an_earlier_one_but_no_other_page(run):
    Path("index.html").write_text("<title>Mine</title>")
    status, _, err = run("inspect model.npz test/good --report .")
    assert status == 1 and "--overwrite" in err and "Mine" in Path("index.html").read_text()
    assert run("inspect model.npz test/good --report . --overwrite")[0] == 0
    assert run("inspect model.npz test/dent --report .")[0] == 3
    assert "1 of 1 pictures" in Path("index.html").read_text(encoding="utf-8")


def test_each_threshold_in_the_table_gives_its_row(run):
    shutil.copy("test/good/a.png", "test/spot/none.png")
    _, *rows = run("inspect model.npz test -q")[2].splitlines()
    assert len(rows) == 3 and sum("in use" in row for row in rows) == 1
    for row in rows:
        threshold, false_alarms, *_ = row.split()
        out = run(f"inspect model.npz test -q --threshold {threshold}")[1]
        assert f"{false_alarms} false alarm(s)" in out and f"{row.split()[5]} missed" in out


@pytest.mark.filterwarnings("default:The picture .* nearest training picture")
def test_the_report_names_suspects_and_leads_to_the_errors(run):
    write("train/<odd>.png", 50, flaw=100)
    assert "<odd>.png scores" in run("fit --defects train -o new.npz -q")[2]
    shutil.copy("test/good/a.png", "test/spot/none.png")
    Image.open("test/good/a.png").crop((0, 0, 40, 40)).save("test/good/small.png")
    assert "<odd>.png" in run("inspect new.npz test -q --report out")[2]
    page = Path("out/index.html").read_text(encoding="utf-8")
    assert "&lt;odd&gt;.png scores" in page and "takes 99 sound" in page and "40 x 40" in page
    assert re.search(r"Inspected on \d{4}-\d\d-\d\d", page) and "Missed (1)" in page
    (missed,) = re.findall(r'<div id="(p\d+)" class="sound missed">.*none.png', page)
    assert "pictures are in test/<" in page and "</b>spot/none.png<" in page
    assert re.search(rf'<a href="#{missed}"><circle[^>]*><title>[^<]*none.png', page)


def test_a_mask_hides_a_margin(run):
    write("margin.png", 20, margin=255)
    Image.fromarray(np.indices((64, 80))[1] >= 10).save("mask.png")
    assert run("inspect model.npz margin.png")[0] == 3
    assert run("inspect model.npz margin.png --mask mask.png")[0] == 0
    assert run("fit --defects train margin.png -o new.npz --mask mask.png")[0] == 0
    assert load("new.npz").threshold_ < 2 * load("model.npz").threshold_


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit --defects train -o x.npz --layers 4", "--layers does not apply"),
        ("fit --defects train -o x.npz --false-alarm-rate 5", "between 0 and 1"),
        ("fit train -o x.npz --mask train/0.png", "--mask needs --defects"),
        ("score model.npz train", "deepmix inspect"),
        ("inspect model.npz train --mask absent.png", "absent.png"),
        ("inspect model.npz train --report model.npz", "model.npz"),
    ],
)
def test_an_error_is_one_line(command, cause, run):
    status, out, err = run(command)
    assert (status, out) == (1, "") and len(err.splitlines()) == 1 and cause in err

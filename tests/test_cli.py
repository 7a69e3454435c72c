import io
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from deepmix import GaussianMixture, load, save
from deepmix._cli import main
from deepmix.mixture._stream import _Learner
from deepmix.patches import PatchDensity

FIXTURES = Path(__file__).parent / "fixtures" / "format1"
QUICK = ["--patch-size", "2", "--seconds", "0.05"]


def texture(seed):
    return np.random.default_rng(seed).normal(128, 12, (40, 48)).astype(np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for seed, name in enumerate(["in/a.png", "in/b é.PNG"]):
        Image.fromarray(texture(seed)).save(name)
    Path("in/notes.txt").write_text("not a picture")
    shutil.copy(FIXTURES / "patches.npz", "model.npz")
    shutil.copy(FIXTURES / "full.npz", "table.npz")


@pytest.fixture
def run(capsys):
    def run(*arguments):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_fit_then_score(run):
    status, out, err = run("fit", "in", "-o", "new.npz", "--layers", "3,2", *QUICK)
    assert (status, out) == (0, "Saved new.npz: layers 3,2, fitted to 2 image(s)\n")
    assert "training" in err
    model = load("new.npz")
    assert model.estimator_.weights_.shape == (3, 2) and model.verbose == 0
    paths = [Path("in/a.png"), Path("in/b é.PNG")]
    lines = "".join(f"{model.score(texture(i)):.2f}\t{path}\n" for i, path in enumerate(paths))
    assert run("score", "new.npz", "in", "-q") == (0, lines, "")
    results = json.loads(run("score", "new.npz", "in", "--json")[1])
    assert results == [{"image": str(path), "nats": model.score(path)} for path in paths]


@pytest.mark.parametrize(("presses", "saved"), [({3: 1}, True), ({3: 2}, False), ({1: 1}, False)])
def test_ctrl_c(presses, saved, run, monkeypatch):
    """``presses`` says how often the key is pressed during which step."""
    step, steps = _Learner.learn, []

    def interrupted(stepper, X, *schedule):
        steps.append(len(X))
        for _ in range(presses.get(len(steps), 0)):
            signal.raise_signal(signal.SIGINT)
        step(stepper, X, *schedule)

    monkeypatch.setattr(_Learner, "learn", interrupted)
    before, handler = files(), signal.getsignal(signal.SIGINT)
    status, out, _ = run("fit", "in", "-o", "model.npz", "--patch-size", "2", "--seconds", "30")
    assert status == 130 and len(steps) == max(presses)
    assert signal.getsignal(signal.SIGINT) is handler
    assert ("stopped early" in out) == (files() != before) == saved
    if saved:
        expected = -1.5 * np.log(2 * np.pi * np.e * (12 / 256) ** 2) + np.log(2)
        assert load("model.npz").score(texture(5)) == pytest.approx(expected, abs=0.1)


def test_maps_find_a_defect_and_never_share_a_name(run):
    image = texture(2)
    image[30, 10] = 255
    Image.fromarray(image).save("a.bmp")
    status, out, _ = run("score", "model.npz", "in/a.png", "a.bmp", "--maps", "m/n", "--json")
    sound, broken = json.loads(out)
    assert status == 0 and broken["peak"] > 2 * sound["peak"]
    assert broken["peak_row"] in (29, 30) and broken["peak_column"] in (9, 10)
    assert [Path(r["map"]).name for r in (sound, broken)] == ["a.anomaly.png", "a-2.anomaly.png"]
    with Image.open(broken["map"]) as picture:
        assert picture.width > 2 * picture.height
    out = run("score", "model.npz", "a.bmp", "--maps", "m", "--stride", "2")[1]
    assert out.split("\t")[1] == f"{load('model.npz').anomaly_map(image, 2).max():.2f}"


def test_score_names_a_broken_picture_and_goes_on(run):
    Path("in/0.jpg").write_bytes(b"\xff\xd8\xff")
    status, out, err = run("score", "model.npz", "in", "-q")
    assert status == 1 and len(out.splitlines()) == 2
    assert len(err.splitlines()) == 1 and "0.jpg" in err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "COMMAND"),
        ("fit in", "-o"),
        ("fit in -o x.npz --layers 4,0", "whole number"),
        ("fit in -o x.npz --layers 999,999", "limit"),
        ("fit in -o x.npz --layers 10000 --seconds 1", "much more time"),
        ("fit in -o x.npz --seconds nan", "above 0"),
        ("fit in -o x.npz --patch-size 33", "2 to 32"),
        ("fit in -o in/a.png", "overwrite an input"),
        ("fit in -o link.npz", "overwrite an input"),
        ("fit -o in/a.png in/a.anomaly.png", ".npz"),
        ("fit in -o absent/x.npz", "folder does not exist"),
        ("fit absent.png -o model.npz", "absent.png: No such file"),
        ("fit in/notes.txt -o model.npz", "notes.txt"),
        ("fit . -o model.npz", "holds no picture"),
        ("score in/a.png model.npz", "not a deepmix model"),
        ("score table.npz in", "scores rows"),
        ("score model.npz in --maps in", "overwrite an input"),
        ("score model.npz in --maps table.npz", "table.npz"),
        ("compare model.npz absent.npz", "absent.npz"),
        ("compare model.npz wide.npz", "same --patch-size"),
        ("compare model.npz model.npz --epsilon 1", "--method sinkhorn"),
    ],
)
def test_an_error_is_one_line_and_changes_nothing(command, cause, run):
    Path("link.npz").symlink_to("in/a.png")
    shutil.copy("in/a.png", "in/a.anomaly.png")
    save(PatchDensity(GaussianMixture(), patch_size=3, n_patches=99).fit(texture(0)), "wide.npz")
    before = files()
    status, out, err = run(*command.split())
    assert status in (1, 2) and out == "" and files() == before
    assert len(err.splitlines()) == 1 and cause in err


def test_a_map_is_not_written_through_a_link(run):
    Path("mine.txt").write_text("Mine")
    Path("m").mkdir()
    Path("m/a.anomaly.png").symlink_to("../mine.txt")
    status, _, err = run("score", "model.npz", "in/a.png", "--maps", "m", "--stride", "4")
    assert status == 1 and "--overwrite" in err and Path("mine.txt").read_bytes() == b"Mine"


def test_it_runs_as_a_module():
    command = [sys.executable, "-m", "deepmix", "score", "absent.npz", "in"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "deepmix: error: absent.npz: No such file or directory.\n"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_any_name_takes_one_line_and_one_column(run):
    names = {b"caf\xe9.png": r"caf\xe9.png", b"new\nline\t\x1b.png": r"new\nline\t\x1b.png"}
    Path("odd").mkdir()
    for name in names:
        shutil.copy("in/a.png", b"odd/" + name)
    status, out, _ = run("score", "model.npz", "odd", "--maps", "m", "--stride", "4")
    assert status == 0 and len(list(Path("m").iterdir())) == 2
    assert [line.split("\t")[2] for line in out.splitlines()] == [
        f"odd/{n}" for n in names.values()
    ]
    results = json.loads(run("score", "model.npz", "odd", "--json")[1])
    assert all(Path(result["image"]).exists() for result in results)


def test_a_windows_console_and_its_wildcards(monkeypatch):
    for name in ("a.png", "B.png", "ω[1].png"):
        shutil.copy("in/a.png", name)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["score", "model.npz", "*.png", "?[1].png", "-q"]) == 0
    names = sys.stdout.buffer.getvalue().decode("cp1252").split()[1::2]
    assert names == ["B.png", "a.png", r"\u03c9[1].png", r"\u03c9[1].png"]


def test_a_stride_without_maps_is_not_ignored_in_silence(run):
    status, out, err = run("score", "model.npz", "in", "--stride", "4", "-q")
    assert (status, out) == run("score", "model.npz", "in")[:2]
    assert "--stride does nothing without --maps" in err


def test_ctrl_c_during_an_import_is_one_line(run, monkeypatch):
    def import_module(name):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError("initialization failed") from None

    monkeypatch.setattr("deepmix._cli.import_module", import_module)
    assert run("score", "model.npz", "in") == (130, "", "deepmix: interrupted\n")


def test_fit_in_colour(run):
    assert run("fit", "in", "-o", "new.npz", "--layers", "2", "--color", *QUICK)[0] == 0
    assert load("new.npz").estimator_.n_features_in_ == 11

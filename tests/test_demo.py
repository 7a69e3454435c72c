import itertools
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn.datasets import load_sample_images

from deepmix.demo import _main, _split
from deepmix.mixture import _stream
from deepmix.patches import sample_patches
from deepmix.patches._defects import training


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_the_demo_ranks_three_models_and_finds_a_retouching_and_three_defects(capsys, monkeypatch):
    ticks = itertools.count()  # A clock of our own makes the training the same on any machine.
    monkeypatch.setattr(_stream, "time", SimpleNamespace(perf_counter=lambda: next(ticks) / 40))
    monkeypatch.setattr(training, "_ROWS", 3000)
    assert _main(["--seconds", "1"]) == 0
    out, err = capsys.readouterr()
    gaussian, flat, deep = map(float, re.findall(r"(-?[\d.]+) nats", out))
    photographs = load_sample_images().images
    train = sample_patches([each[:, :480] for each in photographs], 20_000, random_state=5)
    test = sample_patches([each[:, 480:] for each in photographs], 20_000, random_state=6)
    expected = stats.multivariate_normal(train.mean(axis=0), np.cov(train.T)).logpdf(test).mean()
    assert gaussian == pytest.approx(expected, abs=1)
    assert gaussian + 50 < flat < deep - 3
    inside, overall = map(float, re.findall(r"([\d.]+) in ", out))
    assert inside > np.log(50) and overall < np.log(4)
    threshold, sound, *flawed = map(float, re.findall(r"\d+\.\d", out.partition("new pieces")[2]))
    assert sound < threshold < min(flawed) and len(flawed) == 3
    assert Path("deepmix-demo-defects.png").stat().st_size > 50_000
    assert "held-out right quarter" in out and re.search(r"training: +\d+%\|", err)
    with Image.open("deepmix-demo.png") as picture:
        assert picture.width > 2 * picture.height


@pytest.mark.parametrize("count", [1, 3, 4, 9])
def test_no_pixel_is_both_trained_on_and_held_out(count):
    pixels = np.arange(count * 10 * 40).reshape(count, 10, 40)
    train, test = (np.concatenate(part, axis=None) for part in _split(list(pixels))[:2])
    assert sorted([*train, *test]) == list(pixels.ravel())
    assert 0.25 <= len(test) / pixels.size <= 0.4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent", "absent: No such file"),
        (".", "no part to hold out"),
        (". --output small.png", "overwrite an input"),
        ("--output picture", ".png"),
        ("--output absent/a.png", "folder does not exist"),
    ],
)
def test_bad_arguments_fail_before_training(arguments, cause, capsys):
    Image.new("L", (20, 20)).save("small.png")
    assert _main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and list(Path().iterdir()) == [Path("small.png")]

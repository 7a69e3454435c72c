import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from deepmix.demo import _main, _split


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_demo_scores_three_models_and_draws_a_map(capsys):
    assert _main(["--seconds", "0.5"]) == 0
    out, err = capsys.readouterr()
    gaussian, flat, deep = map(float, re.findall(r"(-?[\d.]+) nats", out))
    assert gaussian + 20 < min(flat, deep)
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

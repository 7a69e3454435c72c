"""Run every installed `deepmix` command on tiny generated pictures, and check what each gives."""

import json
import re
import subprocess
import sys
import tempfile
from contextlib import chdir
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

PROGRAM = Path(sys.executable).with_name("deepmix")
RANDOM = np.random.default_rng(0)
SQUARE = np.pad(np.full((24, 32), 200.0), [(12,), (16,)], constant_values=60)


def run(arguments, status=0):
    print("deepmix", arguments, flush=True)
    done = subprocess.run([PROGRAM, *arguments.split()], capture_output=True, text=True)
    assert done.returncode == status, f"exit status {done.returncode}: {done.stderr}"
    return done.stdout


def write(path, levels):
    Image.fromarray(np.rint(levels).clip(0, 255).astype(np.uint8)).save(path)


def check_restored(before, after):
    errors = [np.std(Image.open(path) - SQUARE) for path in (before, after)]
    assert errors[1] < errors[0] / 2, errors


def make_surfaces():
    Path("sound").mkdir()
    for index in range(9):
        write(f"sound/{index}.png", RANDOM.normal(128, 12, SQUARE.shape))
    scratched = RANDOM.normal(128, 12, SQUARE.shape)
    scratched[22:25, 10:50] += 100
    write("scratched.png", scratched)


def fit():
    run("fit sound -o density.npz --patch-size 3 --seconds 1")
    run("fit scratched.png -o other.npz --patch-size 3 --seconds 1")
    run("fit --defects sound -o detector.npz --false-alarm-rate 0.1")


def score():
    maps = "--maps maps" if find_spec("matplotlib") else ""
    printed = run(f"score density.npz sound/0.png scratched.png --novelty --json {maps}")
    sound, scratched = json.loads(printed)
    assert sound["nats"] > scratched["nats"]
    assert sound["novelty"] < scratched["novelty"]
    if maps:
        Image.open("maps/scratched.novelty.png").verify()


def compare():
    same, other = (float(run(f"compare density.npz {name}.npz")) for name in ("density", "other"))
    assert same < other / 100


def inspect():
    printed = run("inspect detector.npz sound/0.png scratched.png --report report --json", status=3)
    assert [each["verdict"] for each in json.loads(printed)["images"]] == ["sound", "defective"]
    assert "scratched.png" in Path("report/index.html").read_text(encoding="utf-8")


def denoise():
    write("noisy.png", RANDOM.normal(SQUARE, 15))
    run("denoise noisy.png -o denoised.png")
    check_restored("noisy.png", "denoised.png")


def deblur():
    write("blurred.png", gaussian_filter(SQUARE, 1))
    run("deblur blurred.png --gaussian 1 -o deblurred.png")
    check_restored("blurred.png", "deblurred.png")


def inpaint():
    missing = RANDOM.random(SQUARE.shape) < 0.2
    write("mask.png", 255 * missing)
    write("holed.png", SQUARE * ~missing)
    run("inpaint holed.png --mask mask.png -o inpainted.png")
    check_restored("holed.png", "inpainted.png")


CHECKS = fit, score, compare, inspect, denoise, deblur, inpaint

with tempfile.TemporaryDirectory() as folder, chdir(folder):
    assert run("--version").split() == ["deepmix", version("deepmix")]
    listed = re.findall(r"^    (\w+)", run("--help"), re.M)
    assert set(listed) == {check.__name__ for check in CHECKS}, f"Check each of {listed} here."
    make_surfaces()
    for check in CHECKS:
        check()

"""Run the README's examples and every command, with only what the README's install brings."""

import re
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image

COMMANDS = [
    "fit sound -o density.npz --patch-size 3 --seconds 1",
    "score density.npz sound/0.png --maps maps",
    "compare density.npz density.npz",
    "fit --defects sound -o detector.npz --false-alarm-rate 0.1",
    "inspect detector.npz sound --threshold 1000 --report report",
    "denoise sound/0.png -o denoised.png",
    "deblur sound/0.png --gaussian 1 -o deblurred.png",
    "inpaint sound/0.png --mask mask.png -o inpainted.png",
]

readme = Path(sys.argv[1]).read_text(encoding="utf-8")
with tempfile.TemporaryDirectory() as folder, chdir(folder):
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", readme, re.S | re.M)), {})
    Path("sound").mkdir()
    for index, picture in enumerate(np.random.default_rng(0).normal(128, 12, (9, 48, 64))):
        Image.fromarray(picture.astype(np.uint8)).save(f"sound/{index}.png")
    Image.fromarray(np.eye(48, 64, dtype=bool)).save("mask.png")
    program = Path(sys.executable).with_name("deepmix")
    for command in COMMANDS:
        subprocess.run([program, *command.split(), "-q"], check=True)

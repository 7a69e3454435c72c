"""Kernels compute with vectors of 64 or 256 bytes, by the processor. Both are tested on any."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from deepmix._kernels.vectors import BYTES


@pytest.mark.slow
def test_the_kernels_pass_at_the_other_width():
    files = Path(__file__).parent.rglob("test_*.py")
    marked = [path for path in files if "mark." + "vectors" in path.read_text("utf-8")]
    environment = os.environ | {"_DEEPMIX_VECTOR_BYTES": "256" if BYTES == 64 else "64"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "vectors"]
    result = subprocess.run(command + marked, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout

"""The BSDS300 protocol: the fixed test patches that every reported log-likelihood is measured on.

It uses nothing of deepmix, so that the sampler can be checked against it.

python examples/benchmarks/bsds300.py DATA      prints one Gaussian's score, and a checksum
"""

import hashlib
import sys
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

SIDE = 8


def draw(folder, per_image, seed):
    """Grey patches plus uniform noise of one level, over 256, less their mean and last pixel.

    The order of the random draws is part of the protocol.
    """
    paths = sorted(Path(folder).glob("*.jpg"))
    if not paths:
        raise SystemExit(f"No photographs in {folder}.")
    rng, levels = np.random.default_rng(seed), []
    for path in paths:
        with Image.open(path) as picture:
            windows = sliding_window_view(np.asarray(picture.convert("L")), (SIDE, SIDE))
        tops, lefts = (rng.integers(count, size=per_image) for count in windows.shape[:2])
        levels.append(windows[tops, lefts].reshape(per_image, -1))
    shuffled = rng.permutation(np.concatenate(levels))
    patches = (shuffled + rng.random(shuffled.shape)) / 256
    return np.ascontiguousarray((patches - patches.mean(axis=1, keepdims=True))[:, :-1])


def evaluation_patches(data):
    """250,000 rows: 2,500 from each of the 100 test photographs."""
    return draw(Path(data) / "bsds300" / "test", 2500, seed=0)


if __name__ == "__main__":
    from scipy.stats import multivariate_normal

    train = draw(Path(sys.argv[1]) / "bsds300" / "train", 2500, seed=1)
    test = evaluation_patches(sys.argv[1])
    score = multivariate_normal(train.mean(axis=0), np.cov(train.T)).logpdf(test).mean()
    print(f"one Gaussian: {score:.2f} nats; SHA-256 {hashlib.sha256(test).hexdigest()[:16]}")

"""What the mixture benchmarks share: timing, Markdown tables, and the BSDS300 photographs."""

import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from deepmix.patches import PatchDensity, read_image
from deepmix.patches.internal import Geometry, patch_model

warnings.simplefilter("ignore", ConvergenceWarning)


def timed(function, repeats=1):
    """The least time of some calls, and the last result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - began)
    return min(times), result


class Table:
    """Prints Markdown rows as they come, and writes them to ``path`` too."""

    def __init__(self, *header, path=None):
        self.path, self.lines = path, []
        print()
        self.add(*header)
        self.add(*["---"] * len(header))

    def add(self, *cells):
        self.lines.append("| " + " | ".join(map(str, cells)) + " |")
        print(self.lines[-1], flush=True)
        if self.path:
            Path(self.path).write_text("\n".join(self.lines) + "\n")


def clustered(n, d, k, seed=0):
    """Rows from k overlapping, correlated Gaussians of unequal weights."""
    rng = np.random.default_rng(seed)
    X, labels = rng.standard_normal((n, d)), rng.choice(k, n, p=rng.dirichlet(np.full(k, 5)))
    for label in range(k):
        root = np.eye(d) + rng.standard_normal((d, d)) * 0.5 / np.sqrt(d)
        X[labels == label] = X[labels == label] @ root + rng.standard_normal(d) * 6 / np.sqrt(d)
    return X


def photographs(data, part="train"):
    """The grey BSDS300 photographs, as uint8."""
    paths = sorted((Path(data) / "bsds300" / part).glob("*.jpg"))
    if not paths:
        raise SystemExit(f"No photographs in {Path(data) / 'bsds300' / part}.")
    return [np.rint(read_image(path) * 255).astype(np.uint8) for path in paths]


def split(images):
    """160 images to train on, and 40 held out."""
    return [image for i, image in enumerate(images) if i % 5], images[::5]


def deep_model(sizes, *, scales=False, symmetries=False, **settings):
    """A deep model with the training settings of PatchDensity's default."""
    if not scales:
        settings["n_scales"] = 1
    if not symmetries:
        settings["symmetries"] = None
    return patch_model(sizes, Geometry(8)).set_params(**settings)


def streamed(model, images, *, seconds=1e6, n_patches=None):
    """Train on fresh patches until either budget is spent."""
    density = PatchDensity(model, max_time=seconds, n_patches=n_patches, random_state=0)
    return density.fit(images).estimator_


def warm_up(images):
    """Compile and load the kernels, so that no timing includes that."""
    streamed(deep_model((4, 2), scales=True, symmetries=True), images[:2], n_patches=20_000)
    streamed(None, images[:2], n_patches=150_000)  # The default model has diagonals.

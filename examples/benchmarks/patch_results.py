"""Log-likelihood on the BSDS300 test patches, after training on the 200 training photographs.

python examples/benchmarks/patch_results.py DATA flat           Gaussian and Student-t mixtures
python examples/benchmarks/patch_results.py DATA depth          (64, 5, 5) against 74 flat
python examples/benchmarks/patch_results.py DATA parts          layers, scales and symmetries
python examples/benchmarks/patch_results.py DATA budget 60 600  the default model, by seconds

With --held-out, it trains on 160 of the photographs and scores the other 40: choose settings so.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from bsds300 import evaluation_patches
from common import Table, deep_model, photographs, split, streamed, timed, warm_up

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture, save
from deepmix.patches import sample_patches


def owners_of_test_patches(images):
    """bsds300.py shuffles its rows. Repeating its draws tells which photograph each came from."""
    rng = np.random.default_rng(0)
    for image in images:
        rng.integers(image.shape[0] - 7, size=2500)
        rng.integers(image.shape[1] - 7, size=2500)
    return rng.permutation(np.repeat(np.arange(len(images)), 2500))


class Bench:
    def __init__(self, arguments):
        self.arguments, self.images = arguments, photographs(arguments.data)
        if arguments.held_out:
            self.images, others = split(self.images)
            self.X = np.vstack([sample_patches(image, 500, random_state=0) for image in others])
            self.owners = np.repeat(np.arange(len(others)), 500)
        else:
            self.X = evaluation_patches(arguments.data).astype(np.float32)
            self.owners = owners_of_test_patches(photographs(arguments.data, "test"))
        warm_up(self.images)
        self.table = Table("model", "parameters", "training, s", "nats", "standard error")

    def report(self, name, train):
        seconds, model = timed(train)
        name = f"{name} {getattr(model, 'layer_sizes', '')}".strip()
        if self.arguments.save:
            save(model, Path(self.arguments.save) / f"{name}.npz")
        scores = model.score_samples(self.X)
        means = np.bincount(self.owners, scores) / np.bincount(self.owners)
        error = means.std(ddof=1) / np.sqrt(len(means))
        cells = [f"{model._n_parameters():,}", f"{seconds:.0f}", f"{means.mean():.2f}"]
        self.table.add(name, *cells, f"{error:.2f}")
        return means

    def gain(self, name, better, worse):
        """Paired over photographs, a difference is known far better than either score."""
        gaps = better - worse
        error = gaps.std(ddof=1) / np.sqrt(len(gaps))
        self.table.add(name, "", "", f"{gaps.mean():+.2f}", f"{error:.2f}")

    def depth(self):
        def train(sizes):
            model = DeepGaussianMixture(sizes, m_step_max_iter=5)
            return lambda: streamed(model, self.images, seconds=900, n_patches=8_000_000)

        deep = self.report("coordinate ascent", train((64, 5, 5)))
        self.gain("gain from depth", deep, self.report("the same", train((74,))))

    def flat(self):
        for kind in (GaussianMixture, StudentMixture):
            self.report(
                kind.__name__, partial(streamed, kind(64), self.images, n_patches=4_000_000)
            )

    def parts(self):
        def train(sizes, **parts):
            return lambda: streamed(deep_model(sizes, **parts), self.images, n_patches=1_500_000)

        whole = self.report("all three", train((32, 4), scales=True, symmetries=True))
        for name, without in [
            ("layers", train((32,), scales=True, symmetries=True)),
            ("scales", train((32, 4), symmetries=True)),
            ("symmetries", train((32, 4), scales=True)),
        ]:
            self.gain(f"gain from {name}", whole, self.report(f"without {name}", without))

    def budget(self):
        for seconds in self.arguments.seconds:
            self.report("default", lambda s=seconds: streamed(None, self.images, seconds=s))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data")
    parser.add_argument("part", choices=["flat", "depth", "parts", "budget"])
    parser.add_argument("seconds", nargs="*", type=float, default=[60])
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--save", metavar="FOLDER", help="keep the models there")
    arguments = parser.parse_args()
    getattr(Bench(arguments), arguments.part)()

"""Log-likelihood on the BSDS300 test patches, after training on the 200 training photographs.

python examples/benchmarks/patch_results.py DATA sampler        the sampler against bsds300.py
python examples/benchmarks/patch_results.py DATA depth          (64, 5, 5) against 74 flat
python examples/benchmarks/patch_results.py DATA few            only 50,000 patches
python examples/benchmarks/patch_results.py DATA parts          layers, scales and symmetries
python examples/benchmarks/patch_results.py DATA budget 60 600  the default model, by seconds

With --held-out, it trains on 160 of the photographs and scores the other 40: choose settings so.
"""

import argparse
from pathlib import Path

import numpy as np
from bsds300 import draw, evaluation_patches
from common import Table, deep_model, photographs, split, streamed, timed, warm_up
from scipy.stats import ks_2samp, multivariate_normal

from deepmix import DeepGaussianMixture, GaussianMixture, save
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
        options = {"shortlist": self.arguments.shortlist} if self.arguments.shortlist else {}
        scores = model.score_samples(self.X, **options)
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

    def few(self):
        X = sample_patches(self.images, 50_000, random_state=0)
        deep = self.report("deep", lambda: DeepGaussianMixture((8, 4, 4), random_state=0).fit(X))
        flat = self.report(
            "GaussianMixture(16)", lambda: GaussianMixture(16, random_state=0).fit(X)
        )
        self.gain("gain from depth", deep, flat)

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


def sampler(data):
    """Both samplers should draw from one law."""
    folder = Path(data) / "bsds300" / "train"
    theirs, ours = (
        draw(folder, 1000, 1),
        sample_patches(folder, 200_000, random_state=0),
    )
    gaussian = multivariate_normal(theirs.mean(axis=0), np.cov(theirs.T))
    table = Table("statistic", "bsds300.py", "sample_patches", "Kolmogorov-Smirnov p")
    for name, statistic in [
        ("nats under one Gaussian", gaussian.logpdf),
        ("log energy", lambda X: np.log((X**2).sum(axis=1))),
        ("last pixel", lambda X: -X.sum(axis=1)),
    ]:
        a, b = statistic(theirs), statistic(ours)
        table.add(name, f"{a.mean():.3f}", f"{b.mean():.3f}", f"{ks_2samp(a, b).pvalue:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data")
    parser.add_argument("part", choices=["sampler", "depth", "few", "parts", "budget"])
    parser.add_argument("seconds", nargs="*", type=float, default=[60])
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--save", metavar="FOLDER", help="keep the models there")
    parser.add_argument("--shortlist", type=int, help="a quick lower bound on a deep model's score")
    arguments = parser.parse_args()
    if arguments.part == "sampler":
        sampler(arguments.data)
    else:
        getattr(Bench(arguments), arguments.part)()

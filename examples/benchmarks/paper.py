"""The experiments of van den Oord and Schrauwen (2014). Each writes a table and a figure.

python examples/benchmarks/paper.py DATA size|patches [--out FOLDER]
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from bsds300 import evaluation_patches
from common import Table, deep_model, photographs, streamed, warm_up

from deepmix import DeepGaussianMixture, GaussianMixture
from deepmix.patches import sample_patches

N_TEST = 25_000  # The first of the shuffled test patches: enough to compare our own models.


def size(arguments, out, ax):
    train, test = photographs(arguments.data), evaluation_patches(arguments.data)[:N_TEST]
    tops = [1, 4, 16, 32]
    table = Table("top layer", "one layer", "two", "three", path=out)
    scores = []
    for top in tops:
        models = [
            streamed(
                deep_model((top, *[5] * lower), shortlist=2),
                train,
                n_patches=600_000 + 15_000 * top,
            )
            for lower in range(3)
        ]
        scores.append([model.score(test) for model in models])
        counts = [model._n_parameters() / 1000 for model in models]
        table.add(top, *(f"{s:.2f} ({c:.0f}k)" for s, c in zip(scores[-1], counts, strict=True)))
    ax.semilogx(tops, scores, "o-", base=2, label=["one layer", "two layers", "three layers"])
    ax.set(xlabel="nodes in the top layer", ylabel="test nats")


def patches(arguments, out, ax):
    """Both models have 16 matrices. Fresh patches of the training images measure overfitting."""
    images, counts = photographs(arguments.data), [6250, 12_500, 25_000, 50_000]
    fresh = sample_patches(images, 100_000, random_state=1)
    models = {
        "flat (16,)": GaussianMixture(16, max_iter=40, random_state=0),
        "deep (8, 4, 4)": DeepGaussianMixture((8, 4, 4), max_iter=40, random_state=0),
        "deep, no prior": DeepGaussianMixture(
            (8, 4, 4), prior_strength=0, max_iter=40, random_state=0
        ),
    }
    table = Table("patches", *(f"{name}: training, held out" for name in models), path=out)
    scores = []
    for count in counts:
        X = sample_patches(images, count, random_state=0).astype(np.float32)
        scores.append([(model.fit(X).score(X), model.score(fresh)) for model in models.values()])
        table.add(f"{count:,}", *(f"{a:.1f}, {b:.1f}" for a, b in scores[-1]))
    for name, curves in zip(models, np.transpose(scores, (1, 2, 0)), strict=True):
        (line,) = ax.semilogx(counts, curves[1], "o-", base=2, label=name)
        ax.semilogx(counts, curves[0], "--", base=2, color=line.get_color())
    ax.set(xlabel="training patches", ylabel="nats: held out, and training (dashed)")


if __name__ == "__main__":
    experiments = {f.__name__: f for f in (size, patches)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("--out", type=Path, default=Path("out"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    warm_up(photographs(arguments.data))
    figure, ax = plt.subplots(figsize=(5.5, 3.6), layout="constrained")
    experiments[arguments.experiment](arguments, arguments.out / f"{arguments.experiment}.md", ax)
    ax.grid(alpha=0.3)
    ax.legend()
    figure.savefig(arguments.out / f"{arguments.experiment}.png", dpi=100)

"""The experiments of van den Oord and Schrauwen (2014). Each writes a table and a figure.

python examples/benchmarks/paper.py DATA size|downscaled|patches|assignment|models [--out FOLDER]
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from bsds300 import evaluation_patches
from common import Table, deep_model, photographs, streamed, timed, warm_up
from PIL import Image

from deepmix import DeepGaussianMixture, GaussianMixture, StudentMixture, load
from deepmix.patches import sample_patches

N_TEST = 25_000  # The first of the shuffled test patches: enough to compare our own models.
PUBLISHED = {
    "RNADE": 155.2,
    "MAF": 155.7,
    "EoRNADE": 157.0,
    "Spline flow": 157.3,
    "NAF": 157.7,
    "TraDE": 160.0,
}


def by_size(train, test, out, ax, tops):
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


def size(arguments, out, ax):
    test = evaluation_patches(arguments.data)[:N_TEST]
    by_size(photographs(arguments.data), test, out, ax, [1, 4, 16, 32])


def downscaled(arguments, out, ax):
    """Halving each side averages away most of the JPEG artefacts."""
    train, test = (
        [
            np.asarray(Image.fromarray(image).reduce(2))
            for image in photographs(arguments.data, part)
        ]
        for part in ("train", "test")
    )
    by_size(train, sample_patches(test, N_TEST, random_state=0), out, ax, [1, 4, 16, 32])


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


def assignment(arguments, out, ax):
    """From one start, for 20 seconds each."""
    images = photographs(arguments.data)
    test = evaluation_patches(arguments.data)[:5000].astype(np.float32)
    X = sample_patches(images, 150_000, augment=True, random_state=0).astype(np.float32)
    table = Table("assignment", "iterations", "seconds", "test nats", path=out)
    for name, settings in {
        "soft": {"assignment": "soft"},
        "hard": {"assignment": "hard"},
        "coordinate": {"assignment": "coordinate"},
        "soft, shortlist=2": {"assignment": "soft", "shortlist": 2},
    }.items():
        model = DeepGaussianMixture((16,), max_iter=8, warm_start=True, random_state=0).fit(X)
        model.set_params(layer_sizes=(16, 5, 5), max_iter=0, m_step_max_iter=5, **settings).fit(X)
        times, scores = [0.0], [model.score(test)]
        while times[-1] < 20:
            times.append(times[-1] + timed(lambda m=model: m.partial_fit(X, step_size=1))[0])
            scores.append(model.score(test))
        table.add(name, len(times) - 1, f"{times[-1]:.0f}", f"{scores[-1]:.2f}")
        ax.plot(times, scores, ".-", label=name)
    ax.set(xlabel="seconds", ylabel="test nats")


def models(arguments, out, ax):
    """The draw of test patches alone moves a score by about 0.3 nats against a published one."""
    images, test = photographs(arguments.data), evaluation_patches(arguments.data)
    ours = {
        "GMM, 64": streamed(GaussianMixture(64), images, n_patches=4_000_000),
        "Student-t, 64": streamed(StudentMixture(64), images, n_patches=4_000_000),
    }
    deep = load(arguments.model) if arguments.model else streamed(None, images, seconds=60)
    ours[f"Deep GMM, {deep.layer_sizes}"] = deep
    scores = {**PUBLISHED, **{name: model.score(test) for name, model in ours.items()}}
    table = Table("model", "test nats", "source", path=out)
    for name in sorted(scores, key=scores.get):
        table.add(name, f"{scores[name]:.1f}", "measured" if name in ours else "published")
        error = None if name in ours else 0.3
        ax.errorbar(scores[name], name, xerr=error, fmt="o", color="C0" if name in ours else "grey")
    ax.set(xlabel="test nats (grey: published, on another draw of patches)")


if __name__ == "__main__":
    experiments = {f.__name__: f for f in (size, downscaled, patches, assignment, models)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("--out", type=Path, default=Path("out"))
    parser.add_argument(
        "--model", help="for models: a saved deep model, in place of a minute's fit"
    )
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    warm_up(photographs(arguments.data))
    figure, ax = plt.subplots(figsize=(5.5, 3.6), layout="constrained")
    experiments[arguments.experiment](arguments, arguments.out / f"{arguments.experiment}.md", ax)
    ax.grid(alpha=0.3)
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    figure.savefig(arguments.out / f"{arguments.experiment}.png", dpi=100)

"""Whole default fits, and the scoring of held-out rows, beside scikit-learn's.

    python examples/benchmarks/whole_fits.py DATA [--half tuning] [--threads 2] [--only TEXT]

One thread is timed in CPU seconds, and more by the clock. With --cache FILE, scikit-learn's figures
are kept there. Run an earlier release with --release to keep its figures too, and later runs are
compared with them. The reported half takes about two minutes, and so does --half patches.
"""

import argparse
import json
import time
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
from common import Table, photographs
from PIL import Image
from sklearn import mixture
from threadpoolctl import threadpool_limits

import deepmix
from deepmix.patches import sample_patches

GAUSSIAN, BAYESIAN = "GaussianMixture", "BayesianGaussianMixture"
# The source, its most rows and columns, the components, their type and the class.
HALVES = {
    "tuning": [
        ("tables/thyroid", None, None, 3, "full", GAUSSIAN),
        ("shapes/wut_x3", None, None, 4, "diag", GAUSSIAN),
        ("shapes/fcps_hepta", None, None, 7, "spherical", GAUSSIAN),
        ("cytometry/dlbcl", 4000, 1, 2, "full", GAUSSIAN),
        ("cytometry/gvhd01", 2667, None, 5, "full", GAUSSIAN),
        ("tables/wdbc", None, None, 2, "full", GAUSSIAN),
        ("tables/vehicle", None, None, 4, "tied", GAUSSIAN),
        ("shapes/sipu_s2", None, None, 15, "spherical", GAUSSIAN),
        ("outliers/aloi", None, 22, 32, "diag", GAUSSIAN),
        ("embeddings", 1733, None, 10, "full", GAUSSIAN),
        ("embeddings", 1733, None, 10, "spherical", GAUSSIAN),
        ("embeddings", 1733, None, 10, "tied", GAUSSIAN),
        ("text/glove100", None, None, 32, "diag", GAUSSIAN),
        ("density/magic", None, None, 16, "full", GAUSSIAN),
        ("density/satellite", None, None, 12, "full", GAUSSIAN),
        ("patches of 4", 20_000, None, 64, "full", GAUSSIAN),
        ("pixels", 200_000, None, 16, "tied", GAUSSIAN),
        ("tables/olive", None, None, 9, "full", BAYESIAN),
        ("outliers/pendigits", None, None, 20, "diag", BAYESIAN),
    ],
    "reported": [
        ("tables/iris", 134, None, 3, "full", GAUSSIAN),
        ("tables/wine13", None, None, 3, "diag", GAUSSIAN),
        ("tables/banknote", None, None, 2, "tied", GAUSSIAN),
        ("density/diamonds", 4000, 1, 3, "full", GAUSSIAN),
        ("cytometry/gvhd05", 2667, None, 4, "full", GAUSSIAN),
        ("outliers/vowels", None, None, 8, "spherical", GAUSSIAN),
        ("shapes/sipu_a3", None, None, 50, "full", GAUSSIAN),
        ("tables/digits", None, None, 10, "full", GAUSSIAN),
        ("outliers/landsat", None, None, 32, "diag", GAUSSIAN),
        ("outliers/musk", None, None, 6, "tied", GAUSSIAN),
        ("embeddings", None, None, 20, "full", GAUSSIAN),
        ("embeddings", None, None, 20, "diag", GAUSSIAN),
        ("embeddings", None, None, 20, "spherical", GAUSSIAN),
        ("tables/letter", None, None, 26, "full", GAUSSIAN),
        ("density/cover", None, None, 512, "diag", GAUSSIAN),
        ("pixels", 1_333_334, None, 8, "full", GAUSSIAN),
        ("tables/vowel", None, None, 11, "tied", BAYESIAN),
        ("cytometry/gvhd09", None, None, 10, "full", BAYESIAN),
        ("embeddings", None, None, 30, "spherical", BAYESIAN),
    ],
    "patches": [("patches of 8", 133_334, None, 64, "full", GAUSSIAN)],
}
SEEDS = {300_000: 9, 8_000_000: 3, np.inf: 1}  # by rows times columns times components


@cache
def source(data, name, n):
    """Rows in random order, of the type in which they are stored."""
    rng = np.random.default_rng(0)
    if name.startswith("patches"):
        return sample_patches(photographs(data), n, patch_size=int(name[-1]), random_state=0)
    if name == "pixels":
        paths = sorted((data / "bsds300/train").glob("*.jpg"))[:40]
        levels = np.concatenate([np.reshape(Image.open(path), (-1, 3)) for path in paths])
        return rng.choice(levels, n, replace=False) + rng.random((n, 3))
    if name.startswith("tables"):
        X = np.genfromtxt(data / f"{name}.csv", delimiter=",", skip_header=1)[:, :-1]
    else:
        arrays = np.load(data / f"{name}.npz")
        X = next(arrays[key] for key in ("X", "train", "vectors") if key in arrays)
    return rng.permutation(X)[:n]


def measure(make, train, test, n_seeds, clock):
    """Means over the seeds, and the least time of some calls that score."""

    def timed(function, *arguments):
        began = clock()
        function(*arguments)
        return clock() - began

    make(max_iter=4 if n_seeds < 9 else 100, random_state=99).fit(train[:30_000])  # Loads kernels.
    models = [make(random_state=seed) for seed in range(n_seeds)]
    figures = {"fit": np.mean([timed(model.fit, train) for model in models])}
    for method in ("score_samples", "predict"):
        figures[method] = min(timed(getattr(models[0], method), test) for _ in range(2 + n_seeds))
    figures["iterations"] = np.mean([model.n_iter_ for model in models])
    scores = [float(model.score(test)) for model in models]
    return figures | {"held out": np.mean(scores), "spread": np.std(scores)}


def estimate(make, train, test, n_seeds, clock):
    """scikit-learn's figures where its fit would take many minutes. It runs its start and four
    iterations. deepmix's plain EM, which is the same, counts the others, charged at that rate."""
    model, seconds = make(max_iter=1, warm_start=True, random_state=0), []
    for max_iter in (1, 3):
        began = clock()
        model.set_params(max_iter=max_iter).fit(train)
        seconds.append(clock() - began)
    start = {f"{name}_init": getattr(model, f"{name}_") for name in ("means", "precisions")}
    start["weights_init"] = model.weights_ / model.weights_.sum(dtype=float)
    rest = deepmix.GaussianMixture(len(model.means_), reg_covar=1e-6, tol=0, max_iter=96, **start)
    small = np.flatnonzero(np.diff(rest.fit(train).lower_bounds_) < model.tol)
    n_iter = 4 + (small[0] + 2 if len(small) else 96)
    rate = seconds[1] / 4  # Each fit ends on one more E-step, which counts as an iteration here.
    figures = {"fit": seconds[0] + rate * (n_iter - 1), "iterations": float(n_iter)}
    for method in ("score_samples", "predict"):
        began = clock()
        getattr(model, method)(test)
        figures[method] = clock() - began
    return figures | {"held out": rest.score(test)}


def run(options):
    clock = time.process_time if options.threads == 1 else time.perf_counter
    path = options.cache
    kept = json.loads(path.read_text()) if path and path.exists() else {}
    table = Table(
        *["table", "shape", "model", "fit, ms", "times faster", "`score_samples`", "`predict`"],
        *[
            "iterations",
            "held-out nats",
            "over scikit-learn",
            "over the release",
            "its times faster",
        ],
    )
    ratios = []
    for name, n, d, k, kind, estimator in HALVES[options.half]:
        model = f"{k} {kind}" + ", Bayesian" * (estimator == BAYESIAN)
        if not any(text in f"{name} {model}" for text in options.only):
            continue
        X = np.ascontiguousarray(source(options.data, name, n)[:, :d])
        train, test = np.split(X, [3 * len(X) // 4])
        n_seeds = next(count for most, count in SEEDS.items() if train.size * k <= most)
        known = kept.setdefault(f"{name}, {model}, {options.threads}", {})
        ours, theirs = (
            partial(getattr(package, estimator), n_components=k, covariance_type=kind)
            for package in (deepmix, mixture)
        )
        if "scikit-learn" not in known:
            how = estimate if options.half == "patches" else measure
            known["scikit-learn"] = how(theirs, train, test, n_seeds, clock)
        ours, theirs = measure(ours, train, test, n_seeds, clock), known["scikit-learn"]
        if options.release:
            known["release"] = ours
        if path:
            path.write_text(json.dumps(kept, indent=1))
        release = known.get("release")
        ratios.append([theirs[job] / ours[job] for job in ("fit", "score_samples", "predict")])
        table.add(
            *[name.split("/")[-1], "{:,} x {}".format(*train.shape), model],
            *[f"{1e3 * ours['fit']:,.1f}", *(f"{ratio:.1f}" for ratio in ratios[-1])],
            f"{ours['iterations']:.0f} for {theirs['iterations']:.0f}",
            f"{ours['held out']:.3f} ± {ours['spread']:.3f}",
            f"{ours['held out'] - theirs['held out']:+,.3f}",
            f"{ours['held out'] - release['held out']:+.3f}" if release else "",
            f"{theirs['fit'] / release['fit']:.1f}" if release else "",
        )
    means = np.exp(np.log(ratios).mean(axis=0))
    for name, values in [("geometric mean", means), ("least", np.min(ratios, axis=0))]:
        table.add(name, "", "", "", *(f"{value:.2f}" for value in values), *[""] * 5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--half", choices=HALVES, default="reported")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the jobs' names")
    parser.add_argument("--cache", type=Path)
    parser.add_argument("--release", action="store_true")
    arguments = parser.parse_args()
    with threadpool_limits(arguments.threads), warnings.catch_warnings(action="ignore"):
        run(arguments)

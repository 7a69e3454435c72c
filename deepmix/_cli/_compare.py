"""Print the transport distance between two saved models."""

import json
import warnings
from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from deepmix._cli._shell import add_seed, positive, say, whole
from deepmix._saving import load
from deepmix._threads import single_threaded_blas
from deepmix.mixture import DeepGaussianMixture, GaussianMixture
from deepmix.patches import PatchDensity

_STAND_IN = 16  # components
_EM_SAMPLES = 50_000
_BAND_SAMPLES = 200_000
_MAX_WORK = 2**34  # Pairs of components times columns cubed: 262 x 262 on 8 x 8 patches.


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("first", metavar="A.npz", help="a saved model")
    add("second", metavar="B.npz", help="another, of the same width")
    add("--method", choices=["emd", "sinkhorn", "wmd"], default="emd", help="(default: emd)")
    add("--epsilon", type=positive, help="sinkhorn's blur (default: 0.001 of the total variance)")
    size = parser.add_mutually_exclusive_group().add_argument
    size(
        "--components",
        type=whole(1, 64),
        metavar="N",
        help="compare stand-ins of N Gaussians, fitted to each model's samples (default: "
        f"{_STAND_IN} where the models are too large to compare quickly)",
    )
    size("--exact", action="store_true", help="compare the models themselves, however slowly")
    add("--json", action="store_true", help="print a JSON object instead of the number")
    add_seed(parser)


def main(options: Namespace) -> int:
    from deepmix.transport import compare_mixtures

    method, epsilon, seed = options.method, options.epsilon, options.seed
    if epsilon is not None and method != "sinkhorn":
        raise ValueError("--epsilon needs --method sinkhorn. Add that, or leave it out.")
    loaded = load(options.first), load(options.second)
    models = [getattr(model, "estimator_", model) for model in loaded]
    widths = [model.n_features_in_ for model in models]
    if widths[0] != widths[1]:
        raise ValueError(
            f"{options.first} has {widths[0]} columns and {options.second} has {widths[1]}. Fit "
            "both to the same columns, or with the same --patch-size."
        )
    names = [list(getattr(model, "feature_names_in_", [])) for model in models]
    if all(names) and names[0] != names[1]:
        raise ValueError(
            f"The models' columns differ: {names[0]} and {names[1]}. Fit both to the same columns, "
            "in the same order."
        )
    if method == "sinkhorn" and epsilon is None:
        variances = [model.sample(10_000, seed)[0].var(axis=0).sum() for model in models]
        epsilon = float(f"{1e-3 * np.mean(variances):.2g}")
        say(f"using --epsilon {epsilon:g}, a thousandth of the total variance")

    def distance(p: Any, q: Any) -> float:
        return compare_mixtures(p, q, method=method, epsilon=epsilon).distance

    counts, components, noise = [_count(model) for model in models], options.components, None
    if components is None and not options.exact and _too_large(counts, widths[0], method):
        components = _STAND_IN
    if components:
        patches = all(isinstance(model, PatchDensity) for model in loaded)
        jobs = [(model, seed + repeat) for repeat in (0, 1) for model in models]
        bar = tqdm(jobs, desc="stand-ins", delay=1.0, disable=options.quiet)
        p, q, p_again, q_again = (_stand_in(m, state, components, patches) for m, state in bar)
        models, noise = [p, q], max(distance(p, p_again), distance(q, q_again))
        say(
            f"the models have {counts[0]:,} and {counts[1]:,} components, so this compares "
            f"stand-ins of {components} Gaussians, fitted to samples of each "
            f"{'in bands of contrast' if patches else 'by EM'}. Another seed alone moves a "
            f"stand-in by {noise:.3g}: a distance near or below that shows no difference."
        )
    result = {"distance": distance(*models), "method": method, "epsilon": epsilon}
    result |= {"stand_in_components": components, "noise": noise}
    print(json.dumps(result, indent=2) if options.json else f"{result['distance']:.6g}")
    return 0


def _count(model: Any) -> int:
    deep = isinstance(model, DeepGaussianMixture)
    return model.weights_.size * (len(model.scales_) * len(model.symmetry_weights_) if deep else 1)


def _too_large(counts: list[int], width: int, method: str) -> bool:
    from deepmix.transport._mixtures.compare import MAX_COMPONENTS

    # Small matrices cost more than their cube says, and a stand-in never beats a model of its size.
    work = counts[0] * counts[1] * (1 if method == "wmd" else width**2 * max(width, 63))
    return max(counts) > MAX_COMPONENTS or (work > _MAX_WORK and max(counts) > _STAND_IN)


def _stand_in(model: Any, seed: int, components: int, patches: bool) -> GaussianMixture:
    """A small mixture that depends on nothing but the model and the seed."""
    if patches:
        with single_threaded_blas():  # Many small products, which threads only slow down.
            return _by_contrast(model.sample(_BAND_SAMPLES, seed)[0], components)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # It shows in the reported noise.
        flat = GaussianMixture(components, max_iter=20, random_state=seed)
        return flat.fit(model.sample(_EM_SAMPLES, seed)[0])


def _by_contrast(rows: np.ndarray, components: int) -> GaussianMixture:
    """One Gaussian for each band of contrast.

    On patches, two runs of EM end almost as far apart as the models of different photographs do.
    Bands have no local optima.
    """
    energies = np.einsum("ij,ij->i", rows, rows) + rows.sum(axis=1) ** 2  # with the last pixel
    bands = np.array_split(np.argsort(energies), components)
    return GaussianMixture.from_parameters(
        [len(band) / len(rows) for band in bands],
        [rows[band].mean(axis=0) for band in bands],
        [np.cov(rows[band].T) for band in bands],
    )

"""Print the transport distance between two saved models."""

import json
import warnings
from argparse import ArgumentParser, Namespace
from typing import Any

from deepmix._cli._shell import add_seed, positive, say, whole

_EM_SAMPLES = 50_000
_BAND_SAMPLES = 200_000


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
        help="compare stand-ins of N Gaussians, fitted to each model's samples, for no bounds",
    )
    size("--exact", action="store_true", help="compare the models themselves (the default)")
    add("--json", action="store_true", help="print a JSON object instead of the number")
    add_seed(parser)


def main(options: Namespace) -> int:
    from deepmix import load
    from deepmix._gaussians import gaussians_of, mixture_in
    from deepmix.transport import compare_mixtures

    method, epsilon, paths = options.method, options.epsilon, (options.first, options.second)
    if epsilon is not None and method != "sinkhorn":
        raise ValueError("--epsilon needs --method sinkhorn. Add that, or leave it out.")
    models = [load(path) for path in paths]
    first, second = map(gaussians_of, models, paths)
    if first.n_features != second.n_features:
        raise ValueError(
            f"{paths[0]} has {first.n_features} columns and {paths[1]} has {second.n_features}. "
            "Fit both to the same columns, or with the same --patch-size."
        )
    if method == "sinkhorn" and epsilon is None:
        samples = [mixture_in(model).sample(10_000, options.seed)[0] for model in models]
        epsilon = float(f"{1e-3 * sum(rows.var(axis=0).sum() for rows in samples) / 2:.2g}")
        say(f"using --epsilon {epsilon:g}, a thousandth of the total variance")

    def compare(p: Any, q: Any) -> Any:
        return compare_mixtures(p, q, method=method, epsilon=epsilon)

    lower = upper = noise = None
    if options.components:
        p, q, p_again, q_again = _stand_ins(models, options)
        distance = compare(p, q).distance
        noise = max(compare(p, p_again).distance, compare(q, q_again).distance)
        say(
            f"the models have {first.count:,} and {second.count:,} components, and this compares "
            f"stand-ins of {options.components} Gaussians, fitted to samples of each "
            f"{'in bands of contrast' if _of_patches(models) else 'by EM'}. Another seed alone "
            f"moves a stand-in by {noise:.3g}: a distance near or below that shows no difference."
        )
    else:
        if max(first.count, second.count) > 4096 and not options.quiet:
            say(f"comparing {first.count:,} Gaussians with {second.count:,}")
        found = compare(*models)
        distance, lower, upper = found.distance, found.lower, found.upper
        if lower < upper:
            say(f"the true distance lies between {lower:.6g} and {upper:.6g}")
    result = {"distance": distance, "method": method, "epsilon": epsilon}
    result |= {"stand_in_components": options.components, "noise": noise}
    result |= {"lower": lower, "upper": upper}
    print(json.dumps(result, indent=2) if options.json else f"{distance:.6g}")
    return 0


def _of_patches(models: list[Any]) -> bool:
    return all(hasattr(model, "patch_size") for model in models)


def _stand_ins(models: list[Any], options: Namespace) -> list[Any]:
    """A small mixture for each model, and then another from the next seed."""
    from tqdm.auto import tqdm

    from deepmix._gaussians import mixture_in

    jobs = [(mixture_in(m), options.seed + repeat) for repeat in (0, 1) for m in models]
    fit = _by_contrast if _of_patches(models) else _by_em
    bar = tqdm(jobs, desc="stand-ins", delay=1.0, disable=options.quiet)
    return [fit(model, seed, options.components) for model, seed in bar]


def _by_em(model: Any, seed: int, components: int) -> Any:
    from sklearn.exceptions import ConvergenceWarning

    from deepmix import GaussianMixture

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # It shows in the reported noise.
        flat = GaussianMixture(components, max_iter=20, random_state=seed)
        flat.fit(model.sample(_EM_SAMPLES, seed)[0])
    if hasattr(model, "feature_names_in_"):
        flat.feature_names_in_ = model.feature_names_in_
    return flat


def _by_contrast(model: Any, seed: int, components: int) -> Any:
    """One Gaussian for each band of contrast.

    On patches, two runs of EM end almost as far apart as the models of different photographs do.
    Bands have no local optima.
    """
    import numpy as np

    from deepmix import GaussianMixture
    from deepmix._threads import single_threaded_blas

    with single_threaded_blas():  # Many small products, which threads only slow down.
        rows = model.sample(_BAND_SAMPLES, seed)[0]
        energies = np.einsum("ij,ij->i", rows, rows) + rows.sum(axis=1) ** 2  # with the last pixel
        bands = np.array_split(np.argsort(energies), components)
        return GaussianMixture.from_parameters(
            [len(band) / len(rows) for band in bands],
            [rows[band].mean(axis=0) for band in bands],
            [np.cov(rows[band].T) for band in bands],
        )

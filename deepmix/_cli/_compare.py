"""Print the transport distance between two saved models."""

import json
from argparse import Namespace
from typing import Any

from deepmix import load
from deepmix._cli._shell import say
from deepmix._gaussians import gaussians_of, mixture_in
from deepmix.transport import compare_mixtures, reduce_mixture


def main(options: Namespace) -> int:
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
        variance = sum(_total_variance(model, options.seed) for model in models) / 2
        epsilon = float(f"{1e-3 * variance:.2g}")
        say(f"using --epsilon {epsilon:g}, a thousandth of the total variance")
    if max(first.count, second.count) > 4096 and not options.quiet:
        say(f"comparing {first.count:,} Gaussians with {second.count:,}")
    found = compare_mixtures(*models, method=method, epsilon=epsilon)
    distance, lower, upper = found.distance, found.lower, found.upper
    if lower < upper:
        say(f"the true distance lies between {lower:.6g} and {upper:.6g}")
    result = {"distance": distance, "method": method, "epsilon": epsilon}
    result |= {"lower": lower, "upper": upper}
    print(json.dumps(result, indent=2) if options.json else f"{distance:.6g}")
    return 0


def _total_variance(model: Any, seed: int) -> float:
    model = mixture_in(model)
    if hasattr(model, "columns_"):  # A table's rows may hold text and dates.
        return float(reduce_mixture(model, 1).covariances_[0].trace())
    return float(model.sample(10_000, seed)[0].var(axis=0).sum())

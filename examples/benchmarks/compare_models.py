"""Time the comparison of two saved models, and the map and the barycentre beside POT's.

    python examples/benchmarks/compare_models.py [A.npz B.npz]

With two models, it prints their bounds. Fit them to different pictures, for example by
`deepmix fit FOLDER -o A.npz`. With none, it times the map and the barycentre. Memory needs a Unix.
"""

import argparse
import resource
from functools import partial

import numpy as np
from common import timed

import deepmix
from deepmix import GaussianMixture
from deepmix.transport import compare_mixtures, mixture_barycenter


def mixture(seed, k, d):
    random = np.random.default_rng(seed)
    roots = random.normal(size=(k, d, 2 * d)) / (2 * d) ** 0.5
    weights, means = random.dirichlet(np.full(k, 5)), random.normal(size=(k, d))
    return GaussianMixture.from_parameters(weights, means, roots @ roots.mT)


def bound(paths):
    compare_mixtures(mixture(0, 4100, 2), mixture(1, 2, 2))  # loads the kernels
    seconds, found = timed(partial(compare_mixtures, *map(deepmix.load, paths)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{found.sparse_plan.shape} Gaussians: {found.lower:.4g} to {found.upper:.4g}, "
        f"ratio {found.lower / found.upper:.3f}, {seconds:.1f} s, peak {peak:.2f} GB"
    )


def beside_pot(k=16, d=32):
    import ot

    models = p, q, _ = [mixture(seed, k, d) for seed in range(3)]
    arrays = p.means_, q.means_, p.covariances_, q.covariances_, p.weights_, q.weights_
    X = p.sample(10_000, 0)[0]
    ours, moved = timed(lambda: compare_mixtures(p, q).transform(X), 3)
    theirs, reference = timed(lambda: ot.gmm.gmm_ot_apply_map(X, *arrays))
    print(
        f"plan and map of {len(X):,} rows: {ours:.3f} s, POT {theirs:.2f} s, ratio "
        f"{theirs / ours:.0f}, rows differ by {np.abs(moved - reference).max():.0e}"
    )
    for group in (models[:2], models):
        shares = np.full(len(group), 1 / len(group))

        def objective(centre, group=group):
            return np.mean([compare_mixtures(centre, model).distance ** 2 for model in group])

        lists = [
            [getattr(m, name) for m in group] for name in ("means_", "covariances_", "weights_")
        ]
        # A tenth of POT's default iterations, with its default, faster projection.
        start = p.means_.copy(), p.covariances_.copy()
        options = {"iterations": 10}
        theirs, found = timed(
            partial(ot.gmm.gmm_barycenter_fixed_point, *lists, *start, shares, **options)
        )
        peer = GaussianMixture.from_parameters(np.full(k, 1 / k), *found)
        print(f"barycentre of {len(group)}: POT {theirs:.2f} s, objective {objective(peer):.4f}")
        for count in (k, None):
            ours, centre = timed(partial(mixture_barycenter, group, n_components=count), 3)
            print(
                f"  {centre.n_components} components: {ours:.3f} s, ratio {theirs / ours:.0f}, "
                f"objective {objective(centre):.4f}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*")
    options = parser.parse_args()
    if options.models:
        bound(options.models)
    else:
        beside_pot()

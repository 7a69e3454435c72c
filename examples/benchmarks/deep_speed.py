"""The M-step and the path search of a (64, 5, 5) model on patches.

python examples/benchmarks/deep_speed.py DATA
"""

import sys
from functools import partial

import numpy as np
from common import Table, photographs, split, timed

from deepmix import DeepGaussianMixture
from deepmix._engine.rows import Rows
from deepmix._models.deep.e_step import Expectation, PathSearch
from deepmix._models.deep.layer_fit import LayerLoss, descend
from deepmix._models.deep.prior import DeepPrior
from deepmix._threads import single_threaded_blas
from deepmix.patches import sample_patches


def e_step(model, X, search):
    plan = partial(Expectation, model._model(), np.zeros(X.shape[1]), search, False)
    with single_threaded_blas():
        return Rows(X, n_jobs=None).total(plan)


def m_step(table, when, model, X):
    statistics = e_step(model, X, PathSearch("coordinate", 3, None))[0]
    prior = DeepPrior(65.0, model._prior_root, model._prior_centre, model._noise)
    counts = statistics.counts.sum(axis=0)
    loss = LayerLoss(statistics.moments, counts, model._model(), prior, None)
    seconds, (_, losses) = timed(lambda: descend(loss, 150, stall=0))
    gains = losses[0] - np.minimum.accumulate(losses)
    needed = np.argmax(gains >= 0.99 * gains[-1]) + 1
    shares = f"{gains[:20][-1] / gains[-1]:.2%}"
    table.add(when, needed, shares, len(losses), f"{seconds / len(losses) * 1e3:.0f}")


def search(model, X):
    table = Table("search, from cold", "E-step, s", "speed-up", "best path", "nats lost")
    every, (best, _) = timed(lambda: e_step(model, X, PathSearch("hard", 1, None)))
    paths = model.predict(X)
    table.add("all 1,600 paths", f"{every:.2f}", 1, "100%", 0)
    for n in (1, 3, 6):
        seconds, (found, codes) = timed(
            lambda n=n: e_step(model, X, PathSearch("coordinate", n, None)), 2
        )
        cells = [f"{seconds:.2f}", f"{every / seconds:.1f}", f"{np.mean(codes == paths):.1%}"]
        table.add(f"n_restarts={n}", *cells, f"{(best.objective - found.objective) / len(X):.3f}")


def main(data):
    train, held_out = split(photographs(data))
    X = sample_patches(train, 200_000, augment=True, random_state=0)
    model = DeepGaussianMixture((64, 5), max_iter=18, warm_start=True, random_state=0)
    model.fit(X.astype(np.float32)).set_params(layer_sizes=(64, 5, 5), max_iter=0).fit(X)
    header = ["evaluations to 99% of the gain", "gain after 20", "evaluations run", "ms each"]
    table = Table("M-step", *header)
    m_step(table, "just after growth", model, X)
    model.set_params(max_iter=8).fit(X.astype(np.float32))
    m_step(table, "8 iterations later", model, sample_patches(train, 200_000, random_state=1))
    search(model, sample_patches(held_out, 50_000, random_state=0))


if __name__ == "__main__":
    main(sys.argv[1])

"""A million patches on two Dask workers of one thread, beside two threads in one process.

python examples/benchmarks/cluster.py DATA
"""

import copy
import sys

import dask
import dask.array as da
import numpy as np
import psutil
from common import Table, photographs, timed
from distributed import Client, LocalCluster

from deepmix import DeepGaussianMixture, GaussianMixture
from deepmix.patches import sample_patches

ITERATIONS = 3
SETTINGS = {  # As docs/large-data.md advises.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
    "distributed.scheduler.work-stealing": False,
}


def loopback_bytes():
    """All traffic between the client, the scheduler and the workers (on Linux)."""
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def main(data):
    X = sample_patches(photographs(data), 1_000_000, random_state=0).astype(np.float32)
    models = [GaussianMixture(64), DeepGaussianMixture((16, 4), m_step_max_iter=5)]
    header = ["threads, s", "workers, s", "ratio", "MB an iteration", "score difference"]
    table = Table(f"{ITERATIONS} iterations", *header)
    dask.config.set(SETTINGS)
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **settings) as cluster, Client(cluster) as client:
        pieces = client.scatter(np.split(X, 8))
        lazy = da.concatenate([da.from_delayed(p, (len(X) // 8, 63), X.dtype) for p in pieces])
        lazy = lazy.persist()
        for model in models:
            model.set_params(max_iter=6, tol=0, warm_start=True, random_state=0, n_jobs=2)
            model.fit(X[:100_000]).set_params(max_iter=1)
            before = loopback_bytes()
            copy.deepcopy(model).fit(lazy)  # This also loads the kernels on the workers.
            single = loopback_bytes() - before
            model.set_params(max_iter=ITERATIONS)
            threads, local = timed(lambda m=model: copy.deepcopy(m).fit(X))
            before = loopback_bytes()
            workers, remote = timed(lambda m=model: copy.deepcopy(m).fit(lazy))
            moved = (loopback_bytes() - before - single) / (ITERATIONS - 1)
            gap = abs(local.score(X[:20_000]) - remote.score(X[:20_000]))
            name = f"{type(model).__name__}, {model.weights_.shape}"
            times = [f"{threads:.1f}", f"{workers:.1f}", f"{workers / threads:.2f}"]
            table.add(name, *times, f"{moved / 1e6:.1f}", f"{gap:.0e}")


if __name__ == "__main__":
    main(sys.argv[1])

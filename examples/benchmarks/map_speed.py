"""The speed of maps and of exact scores under a saved deep patch model, beside release 0.1.

    python examples/benchmarks/map_speed.py DATA MODEL OLD

OLD is a checkout of that release, which gets the same parameters in a process of its own.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import Table, photographs, timed

from deepmix import load
from deepmix.patches import PatchDensity, sample_patches

OLD = """
import json, pickle, sys, time
from deepmix import DeepGaussianMixture
from deepmix.patches import PatchDensity
state, image, stride, X = pickle.load(open(sys.argv[1], "rb"))
density = PatchDensity()
density.estimator_, density._seed = DeepGaussianMixture(), 0
vars(density.estimator_).update(state)
def rate(call):
    began = time.perf_counter()
    return call().size / (time.perf_counter() - began)
density.score_map(image, 32)
calls = lambda: density.score_map(image, stride), lambda: density.estimator_.score_samples(X)
print(json.dumps([max(rate(call) for _ in range(3)) for call in calls]))
"""


def old_rates(checkout, *inputs):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "inputs").write_bytes(pickle.dumps(inputs))
        environment = os.environ | {"PYTHONPATH": str(Path(checkout).resolve())}
        command = [sys.executable, "-c", OLD, path]
        return json.loads(subprocess.check_output(command, env=environment, cwd=folder))


def main(data, path, checkout):
    model, images = load(path), photographs(data, "test")
    if not isinstance(model, PatchDensity):  # as from patch_results.py --save
        deep, model = model, PatchDensity()
        model.estimator_, model._seed = deep, 0
    deep, image = model.estimator_, np.vstack([i for i in images if i.shape[0] == 321][:3])
    X = sample_patches(images, 2**24 // deep.weights_.size, random_state=0)
    rows = X.astype(np.float32)
    first = timed(lambda: model.score_map(image, 32))[0]
    seconds, values = timed(lambda: model.score_map(image), 3)
    exact_seconds, scores = timed(lambda: deep.score_samples(rows), 3)
    mosaic = np.vstack([each[:320, :320] for each in images])
    loss = np.mean(model.score_map(mosaic, 19, None) - model.score_map(mosaic, 19))
    error = np.abs(scores - deep.score_samples(X)).mean()
    stride = int(np.ceil((values.size / len(X)) ** 0.5))
    before = old_rates(checkout, vars(deep), image, stride, rows)
    table = Table(f"{deep.weights_.shape}", "patches a second", "release 0.1", "ratio", "nats off")
    rates = values.size / seconds, len(X) / exact_seconds
    for name, new, old, off in zip(["map", "exact"], rates, before, [loss, error], strict=True):
        table.add(name, f"{new:,.0f}", f"{old:,.0f}", f"{new / old:.1f}", f"{off:.2g}")
    print(f"The first map spends {first:.1f} s on its tables.")


if __name__ == "__main__":
    main(*sys.argv[1:])

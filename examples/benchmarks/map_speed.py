"""The speed of maps and of exact scores under a saved deep patch model.

    python examples/benchmarks/map_speed.py DATA MODEL

To compare two releases, run it under each, with a model that each has trained.
"""

import sys

import numpy as np
from common import Table, photographs, timed

from deepmix import load
from deepmix.patches import PatchDensity, sample_patches


def main(data, path):
    model, images = load(path), photographs(data, "test")
    if not isinstance(model, PatchDensity):  # as from patch_results.py --save
        deep, model = model, PatchDensity()
        model.estimator_, model._seed = deep, 0
    deep, image = model.estimator_, np.vstack([i for i in images if i.shape[0] == 321][:3])
    X = sample_patches(images, 10_000, random_state=0)
    rows = X.astype(np.float32)
    first = timed(lambda: model.score_map(image, 32))[0]
    seconds, values = timed(lambda: model.score_map(image), 3)
    exact_seconds, scores = timed(lambda: deep.score_samples(rows), 3)
    mosaic = np.vstack([each[:320, :320] for each in images])
    loss = np.mean(model.score_map(mosaic, 19, None) - model.score_map(mosaic, 19))
    error = np.abs(scores - deep.score_samples(X)).mean()
    table = Table(f"{deep.layer_sizes}", "patches a second", "nats off")
    table.add("map", f"{values.size / seconds:,.0f}", f"{loss:.2g}")
    table.add("exact", f"{len(X) / exact_seconds:,.0f}", f"{error:.2g}")
    print(f"The first map spends {first:.1f} s on its tables.")


if __name__ == "__main__":
    main(*sys.argv[1:])

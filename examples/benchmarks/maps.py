"""The error, the speed and the memory of maps, under a model from `deepmix fit`.

python examples/benchmarks/maps.py DATA MODEL error [STRIDE]    beside exact maps of the test set
python examples/benchmarks/maps.py DATA MODEL speed
python examples/benchmarks/maps.py DATA MODEL memory anomaly_map|novelty_map
"""

import resource
import sys
import time

import numpy as np
from common import Table, photographs
from PIL import Image

from deepmix import load


def seconds_of(function):
    began = time.process_time()
    function()
    return time.process_time() - began


def error(model, images, stride=7):
    """The photographs stand in one column, since exact tables take long to build."""
    column = np.vstack([image if len(image) == 321 else image.T for image in images])
    began = time.process_time()
    exact = model.score_map(column, int(stride), None)
    rate = exact.size / (time.process_time() - began)
    errors = np.abs(exact - model.score_map(column, int(stride)))
    found = errors.mean(), np.quantile(errors, 0.999), errors.max()
    table = Table("patches", "exact, a CPU second", "mean error", "99.9%", "worst")
    table.add(f"{errors.size:,}", f"{rate:,.0f}", *(f"{value:.2g}" for value in found))


def speed(model, images):
    table = Table("work", "CPU seconds", "patches a CPU second")
    for name, parts in [
        ("a first map of 64 x 64", [images[0][:64, :64]]),
        ("another", [images[1][:64, :64]]),
        ("larger ones", [image[:200, :200] for image in images[:4]]),
    ]:
        seconds = sum(seconds_of(lambda part=part: model.score_map(part)) for part in parts)
        table.add(name, f"{seconds:.3f}", f"{len(parts) * (len(parts[0]) - 7) ** 2 / seconds:,.0f}")


def memory(model, images, method):
    """The peak of the whole process, for 12 megapixels."""
    large = np.asarray(Image.fromarray(images[0]).resize((480, 300)))
    seconds = seconds_of(lambda: getattr(model, method)(np.tile(large, (10, 9))[:, :4000]))
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    print(f"{method}: {seconds:.0f} CPU seconds, and a peak of {peak:.0f} MB")


if __name__ == "__main__":
    data, path, part, *rest = sys.argv[1:]
    job = {"error": error, "speed": speed, "memory": memory}[part]
    job(load(path), photographs(data, "test"), *rest)

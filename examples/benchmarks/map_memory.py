"""The peak memory of a whole process that maps a 12-megapixel photograph at stride 1."""

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_sample_image

from deepmix import GaussianMixture
from deepmix.patches import PatchDensity


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--deep", action="store_true", help="use the smallest default model")
estimator = None if parser.parse_args().deep else GaussianMixture(4)

china = load_sample_image("china.jpg")
model = PatchDensity(estimator, n_patches=20_000, random_state=0).fit(china)
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "large.jpg"
    Image.fromarray(china).resize((4000, 3000)).save(path)
    before, began = peak_megabytes(), time.perf_counter()
    values = model.anomaly_map(path)
print(f"{values.size:,} patches in {time.perf_counter() - began:.0f} s")
print(f"peak memory: {peak_megabytes():.0f} MB ({before:.0f} MB before the map)")
print(f"the map itself: {values.nbytes / 1e6:.0f} MB")

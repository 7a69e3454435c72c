"""Rebuild the prior that ships, or train one like it on other photographs.

python natural_prior.py DATA/photos/Kodak24 ../../deepmix/restore/natural_prior.npz
"""

import argparse

import numpy as np
from PIL import Image

from deepmix import save
from deepmix._pictures import list_images
from deepmix.patches import PatchDensity
from deepmix.patches.internal import Geometry, patch_model

# Smaller copies have sharper edges and less grain. More nodes or layers gain under 0.02 dB.
ZOOMS = (1.0, 0.8, 0.64, 0.5)
LAYER_SIZES = (128,)
N_PATCHES = 2_000_000


def copies(path):
    with Image.open(path) as picture:
        grey = picture.convert("L")
    sizes = [(round(zoom * grey.width), round(zoom * grey.height)) for zoom in ZOOMS]
    return [np.asarray(grey.resize(size, Image.Resampling.LANCZOS)) for size in sizes]


def train(folder):
    images = [copy for path in list_images(folder) for copy in copies(path)]
    estimator = patch_model(LAYER_SIZES, Geometry(8))
    estimator.set_params(symmetries=estimator.symmetries.astype(np.float32))
    # max_time only asks for a stream. It never runs out, so the fit does not depend on the clock.
    prior = PatchDensity(estimator, n_patches=N_PATCHES, max_time=1e6, random_state=0).fit(images)
    fitted = prior.estimator_
    fitted.layer_matrices_ = [matrices.astype(np.float32) for matrices in fitted.layer_matrices_]
    return prior


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", help="a folder")
    parser.add_argument("output", help="the model file to write")
    options = parser.parse_args()
    save(train(options.photographs), options.output)

"""Give one photograph the colours of another, by the transport map between two mixtures.

    python examples/color_transfer.py [PHOTOGRAPH PALETTE]

By default it uses the two photographs that scikit-learn ships.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_images

from deepmix import GaussianMixture
from deepmix.patches import read_image
from deepmix.transport import compare_mixtures, mixture_barycenter

if len(sys.argv) not in (1, 3):
    sys.exit("Give two photographs, or none.")
paths = sys.argv[1:] or load_sample_images().filenames
photograph, palette = (read_image(path, color=True) for path in paths)


def colours_of(image):
    pixels = np.random.default_rng(0).choice(image.reshape(-1, 3), 5000)
    # Widening every component keeps the map gentle, so that it does not magnify JPEG's noise.
    return GaussianMixture(5, reg_covar=2e-3, random_state=0).fit(pixels)


def recoloured(target):
    moved = compare_mixtures(source, target).transform(photograph.reshape(-1, 3))
    return moved.reshape(photograph.shape).clip(0, 1)


source, target = colours_of(photograph), colours_of(palette)
panels = {
    "photograph": photograph,
    "half way": recoloured(mixture_barycenter([source, target])),
    "all the way": recoloured(target),
    "palette": palette,
}
figure, axes = plt.subplots(1, 4, figsize=(11, 2.2), layout="constrained")
for ax, (title, image) in zip(axes, panels.items(), strict=True):
    ax.imshow(image)
    ax.set_title(title)
    ax.set_axis_off()
figure.savefig("color_transfer.png")
print("Wrote color_transfer.png")

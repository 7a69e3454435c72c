"""Fit one small model to each texture, and find the nearest ones by their pairwise distances.

    python examples/textures.py [PICTURE PICTURE ...]

By default it uses two corners each of the brick, grass and gravel pictures that scikit-image ships.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from deepmix import GaussianMixture, plot
from deepmix.patches import read_image, sample_patches
from deepmix.transport import pairwise_mixture_distances

if len(sys.argv) == 2:
    sys.exit("Give at least two pictures, or none.")
if sys.argv[1:]:
    textures = [(Path(path).stem, read_image(path)) for path in sys.argv[1:]]
else:
    from skimage import data

    textures = [
        (f"{name} {number}", getattr(data, name)()[start : start + 256, start : start + 256])
        for name in ("brick", "grass", "gravel")
        for number, start in ((1, 0), (2, 256))
    ]
names, images = zip(*textures, strict=True)
models = [
    GaussianMixture(3, random_state=0).fit(
        sample_patches([image], 2000, patch_size=5, random_state=0)
    )
    for image in images
]

distances = pairwise_mixture_distances(models)
for name, row in zip(names, distances, strict=True):
    nearest = row.argsort()[1]
    print(f"{name}: nearest is {names[nearest]}, at {row[nearest]:.3f}")

figure = plt.figure(figsize=(10, 5.5), layout="constrained")
top, bottom = figure.subfigures(2, height_ratios=[1, 2.2])
for ax, name, image in zip(top.subplots(1, len(names)), names, images, strict=True):
    ax.imshow(image[:128, :128], cmap="gray")
    ax.set_title(name)
    ax.set_axis_off()
left, right = bottom.subplots(1, 2, width_ratios=[1, 1.6])
bottom.colorbar(left.imshow(distances), label="MW2 distance")
left.set_xticks(np.arange(len(names)), names, rotation=45, ha="right")
left.set_yticks(np.arange(len(names)), names)
plot.differences(models[0], models[-1], patches=True, ax=right)
right.set_xlabel(f"p is {names[0]}, and q is {names[-1]}")
figure.savefig("textures.png")
print("Wrote textures.png")

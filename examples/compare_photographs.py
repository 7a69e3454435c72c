"""Fit a mixture to the patches of each photograph, and draw their distances and one matching.

    python examples/compare_photographs.py [PHOTOGRAPH PHOTOGRAPH ...]

By default it compares the two halves of each photograph that scikit-learn and matplotlib ship.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.cbook import get_sample_data
from sklearn.datasets import load_sample_images

from deepmix import GaussianMixture
from deepmix.patches import read_image, sample_patches
from deepmix.transport import compare_mixtures, pairwise_mixture_distances

if len(sys.argv) == 2:
    sys.exit("Give at least two photographs, or none.")
if sys.argv[1:]:
    photographs = [(Path(path).stem, read_image(path)) for path in sys.argv[1:]]
else:
    paths = [*load_sample_images().filenames, get_sample_data("grace_hopper.jpg", asfileobj=False)]
    photographs = [
        (f"{Path(path).stem}, {side}", half)
        for path in paths
        for side, half in zip(("left", "right"), np.hsplit(read_image(path), 2), strict=True)
    ]
names = [name for name, _ in photographs]
models = [
    GaussianMixture(6, random_state=0).fit(
        sample_patches([image], 4000, patch_size=5, random_state=0)
    )
    for _, image in photographs
]

distances = pairwise_mixture_distances(models)
for name, row in zip(names, distances, strict=True):
    nearest = row.argsort()[1]
    print(f"{name}: nearest is {names[nearest]}, at {row[nearest]:.3f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5), layout="constrained")
figure.colorbar(left.imshow(distances), label="MW2 distance")
left.set_xticks(range(len(names)), names, rotation=45, ha="right")
left.set_yticks(range(len(names)), names)

# Each component sits at its contrast, and a line's width is the weight that moves along it.
pair = models[0], models[-1]
plan = compare_mixtures(*pair).plan
contrasts = [np.sqrt(model.covariances_.trace(axis1=1, axis2=2)) for model in pair]
for i, j in zip(*plan.nonzero(), strict=True):
    right.plot([contrasts[0][i], contrasts[1][j]], color="grey", linewidth=30 * plan[i, j])
for side, model in enumerate(pair):
    right.scatter(np.full(6, side), contrasts[side], s=1500 * model.weights_, zorder=2)
right.set_xticks([0, 1], [names[0], names[-1]])
right.set(yscale="log", ylabel="contrast of a component", xlim=(-0.2, 1.2))
figure.savefig("compare_photographs.png")
print("Wrote compare_photographs.png")

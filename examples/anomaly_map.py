"""Find defects in a woven cloth, after seeing only sound pieces. Writes anomaly.png."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter

from deepmix import GaussianMixture, plot
from deepmix.patches import PatchDensity

rng = np.random.default_rng(0)


def cloth(height=140, width=200):
    """Threads that wander a little, and go over and under in blocks."""
    wander = 10 * gaussian_filter(rng.normal(size=(2, height, width)), (0, 7, 7))
    y, x = np.indices((height, width)) + wander
    over = np.sin(np.pi * x / 10) * np.sin(np.pi * y / 10)
    threads = np.where(over > 0, np.cos(0.4 * np.pi * x), np.cos(0.4 * np.pi * y))
    return 0.5 + 0.2 * threads * np.abs(over) ** 0.5 + 0.02 * rng.normal(size=x.shape)


sound = [cloth() for _ in range(8)]
model = PatchDensity(GaussianMixture(8, tol=0.1), n_patches=15_000, random_state=0).fit(sound)

piece = cloth()
piece[28:42, 142:156] = 0.5  # a blank spot, whose density is too high
steps = np.arange(55)
piece[85 + steps // 2, 30 + steps] += 0.22  # a faint scratch, whose density is too low

figure, (left, right) = plt.subplots(1, 2, figsize=(8.4, 3.0), layout="constrained")
left.imshow(piece, cmap="gray", vmin=0, vmax=1)
left.set_axis_off()
left.set_title("A scratch and a blank spot")
plot.overlay(model.anomaly_map(piece), piece, label="anomaly", vmax=15, alpha=0.8, ax=right)
right.set_title("anomaly_map, fitted to sound cloth")
figure.savefig("anomaly.png", dpi=90)
print("Wrote anomaly.png")

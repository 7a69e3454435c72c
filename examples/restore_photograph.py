"""Denoise, inpaint and deblur a photograph with the shipped prior. Writes restore.png."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import convolve
from sklearn.datasets import load_sample_image

from deepmix.restore import deblur, denoise, inpaint

rng = np.random.default_rng(0)
# Halved, to hide the blocks of its JPEG file.
flower = load_sample_image("flower.jpg")[100:292, 160:384] / 255
clean = flower.reshape(96, 2, 112, 2, 3).mean(axis=(1, 3))

noisy = clean + rng.normal(0, 0.12, clean.shape)
missing = rng.random(clean.shape[:2]) < 0.7
holed = np.where(missing[:, :, None], 0, clean)
streak = np.eye(9) / 9
blurred = convolve(clean, streak[:, :, None]) + rng.normal(0, 0.005, clean.shape)

columns = [
    [("Noise", noisy), ("denoise", denoise(noisy))],
    [("70% missing", holed), ("inpaint", inpaint(holed, missing))],
    [("Shaken", blurred), ("deblur", deblur(blurred, streak))],
]
figure, axes = plt.subplots(2, 3, figsize=(7.2, 4.6), layout="constrained")
for column, pair in zip(axes.T, columns, strict=True):
    for ax, (title, image) in zip(column, pair, strict=True):
        psnr = -10 * np.log10(np.mean((image - clean) ** 2))
        ax.imshow(image.clip(0, 1), interpolation="nearest")
        ax.set_title(f"{title}: {psnr:.1f} dB")
        ax.set_axis_off()
figure.savefig("restore.png", dpi=100)
print("Wrote restore.png")

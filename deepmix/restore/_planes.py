"""A picture's channels, recombined into the planes that the prior restores."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from deepmix.restore._prior import Prior

_SAMPLE_VALUES = 2**17
_LEAST_GAIN = 4.0  # A picture with so many times less contrast than the prior is amplified.


def sample_of(pixels: np.ndarray, white: float, size: int) -> np.ndarray:
    """Pairs of patches side by side, ``(2, n, size**2, channels)``, from all over the picture.

    Those whose noise is hidden, by clipping or by a flat fill, are left out.
    """
    count = max(min(_SAMPLE_VALUES // size**2, pixels[:, :, 0].size // 8), 64)
    windows = sliding_window_view(pixels, (size, size), axis=(0, 1))
    tops, lefts = np.random.default_rng(0).integers(windows.shape[:2], size=(3 * count, 2)).T
    # The neighbour lies to the right, or else to the left, or else wherever there is room.
    beside = np.where(lefts + size < windows.shape[1], lefts + size, np.abs(lefts - size))
    pairs = windows[tops, [lefts, beside % windows.shape[1]]].reshape(2, len(tops), -1, size**2)
    pairs = (pairs / white).astype(np.float32).mT
    varies = np.ptp(pairs, axis=2).any(axis=2)
    usable = varies.all(axis=0)
    if not usable.any():  # In a drawing with no noise, each busy patch may lie beside a flat one.
        usable = varies[0]
    pairs = pairs[:, usable]
    if not pairs.size:
        return pairs
    clipped = ((pairs[0] == 0) | (pairs[0] == 1)).mean(axis=(1, 2))
    return pairs[:, clipped <= max(0.05, np.quantile(clipped, 0.25))][:, :count]


@dataclass(frozen=True)
class Planes:
    """``pixels @ forward`` are the planes, and ``planes @ back`` the pixels.

    A grey prior takes a colour picture along its principal colours. One plane then has nearly all
    of the detail, and since the change is a rotation, white noise stays white. ``gain`` brings a
    picture that fills little of its range, such as 12 bits in 16, to what the prior knows.
    """

    rotation: np.ndarray
    gain: float
    groups: list[slice]  # the planes that are restored together

    @classmethod
    def of(cls, sample: np.ndarray, prior: Prior) -> "Planes":
        channels = sample.shape[-1]
        details = (sample - sample.mean(axis=2, keepdims=True)).reshape(-1, channels).astype(float)
        moments = details.T @ details / max(len(details), 1)
        contrast = float(np.sqrt(np.trace(moments) / channels))
        ratio = prior.bases.contrast / contrast if contrast > 1e-7 else 1.0
        gain = ratio if ratio > _LEAST_GAIN else 1.0
        if prior.geometry.color:
            return cls(np.eye(3, dtype=np.float32), gain, [slice(None)])
        axes = np.linalg.eigh(moments)[1][:, ::-1].astype(np.float32)
        axes[:, axes.sum(axis=0) < 0] *= -1  # Light stays light.
        return cls(axes, gain, [slice(i, i + 1) for i in range(channels)])

    @property
    def forward(self) -> np.ndarray:
        return self.rotation * self.gain

    @property
    def back(self) -> np.ndarray:
        return self.rotation.T / self.gain


def without_copies(pixels: np.ndarray) -> np.ndarray:
    """One channel of a grey picture that is stored as RGB, whose three noises are the same."""
    copies = pixels.shape[2] == 3 and all((row == row[:, :1]).all() for row in pixels)
    return pixels[:, :, :1] if copies else pixels

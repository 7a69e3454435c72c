"""Square blocks from all over a picture, and their power in bands of frequency."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dctn

SIDE = 16  # pixels: two of the shipped prior's patches
_MOST_VALUES = 2**22  # in all the blocks, which bounds the memory
_MOST_BLOCKS = 6000  # which bounds the time
_CELL = 4  # the side of a square that noise never leaves flat
_EDGES = (0.075, 0.125, 0.175, 0.25, 0.35, 0.5)  # between the bands, in cycles a pixel


@dataclass(frozen=True)
class Blocks:
    """``values`` has the shape (blocks, side, side, channels). The blocks may overlap."""

    values: np.ndarray
    independence: float  # the picture's area over that of all the blocks drawn, up to 1

    @classmethod
    def of(cls, pixels: np.ndarray, white: float, holes: np.ndarray | None, side: int) -> "Blocks":
        """From a stack (planes, height, width, channels), and as far as can be from its holes."""
        side = min(side, *pixels.shape[1:3])
        windows = sliding_window_view(pixels, (side, side), axis=(1, 2))
        area = pixels[..., 0].size
        most = min(_MOST_BLOCKS, _MOST_VALUES // windows[0, 0, 0].size + 1)
        count = min(16 * area // max(side, SIDE) ** 2 + 1, most)
        places = np.random.default_rng(0).integers(windows.shape[:3], size=(count, 3))
        if holes is not None:
            unknown = sliding_window_view(holes, (side, side), axis=(1, 2))[tuple(places.T)]
            shares = unknown.mean(axis=(1, 2))
            places = places[shares <= np.quantile(shares, np.mean(shares < 1) / 4)]
        # Each channel of a block lies together in memory, where sums over it are quickest.
        values = np.divide(windows[tuple(places.T)], white, dtype=np.float64, order="C")
        return cls(np.moveaxis(values, 1, -1), min(area / (count * side**2), 1.0))

    def varying(self) -> "Blocks":
        """Those that are not of one flat colour."""
        return self._where(np.ptp(self.values, axis=(1, 2)).any(axis=1))

    def showing_noise(self, clipped: bool) -> "Blocks":
        """Those whose noise is hidden neither by a flat fill, such as a frame, nor by clipping.

        If nearly every block has a flat part, the picture is a drawing, and none is returned.
        """
        varying = self.varying()
        blocks = varying._where(~_partly_flat(varying.values))
        if 10 * len(blocks.values) <= len(varying.values):
            return self._where(np.zeros(len(self.values), bool))
        if not clipped:
            return blocks
        shares = ((blocks.values == 0) | (blocks.values == 1)).mean(axis=(1, 2))
        share = shares[:, np.ptp(blocks.values, axis=(0, 1, 2)) > 0].mean(axis=1)
        return blocks._where(share <= max(0.05, np.quantile(share, 0.25)))

    def have_scattered_zeros(self) -> bool:
        """Whether many values are the least one, and lie at random in their blocks."""
        zeros = self.values == self.values.min(axis=(0, 1, 2))
        share = zeros.mean(axis=(1, 2))
        by_chance = (2 * share * (1 - share)).mean()
        changes = (zeros[:, 1:] != zeros[:, :-1]).mean()
        return bool(changes > max(0.02, by_chance / 2))

    def _where(self, kept: np.ndarray) -> "Blocks":
        return self if kept.all() else Blocks(self.values[kept], self.independence)


def _partly_flat(values: np.ndarray) -> np.ndarray:
    """Whether each block has a flat row, a flat column or a flat cell."""
    count, side, _, channels = values.shape
    n_cells = side // _CELL
    cells = values[:, : n_cells * _CELL, : n_cells * _CELL]
    cells = cells.reshape(count, n_cells, _CELL, n_cells, _CELL, channels)
    flat = (cells == cells[:, :, :1, :, :1]).all(axis=(2, 4, 5)).any(axis=(1, 2))
    flat |= (values == values[:, :1]).all(axis=(1, 3)).any(axis=1)
    flat |= (values == values[:, :, :1]).all(axis=(2, 3)).any(axis=1)
    return flat


@dataclass(frozen=True)
class Bands:
    """The cosine coefficients of a block, in rings of rising frequency, each split in two halves.

    One half of a block tells whether it is quiet, and the other half is measured. Judged by the
    values that are measured, the blocks with the least noise would be chosen. The coefficients
    that are constant along rows or columns are left out: slopes and straight edges fill them.
    """

    members: np.ndarray  # (2, bands, side**2), 1 where a coefficient belongs to that half
    frequencies: np.ndarray  # of each coefficient, in cycles a pixel

    @classmethod
    def of(cls, side: int, least_frequency: float = 0.0) -> "Bands":
        rows, columns = np.indices((side, side)).reshape(2, -1)
        frequencies = np.hypot(rows, columns) / (2 * side)
        used = (rows > 0) & (columns > 0) & (frequencies >= least_frequency)
        bands = np.digitize(frequencies, _EDGES)
        in_band = used & (bands == np.unique(bands[used])[:, None])
        in_half = (rows + columns) % 2 == np.arange(2)[:, None, None]
        return cls((in_band & in_half).astype(float), frequencies)

    @property
    def counts(self) -> np.ndarray:
        """The number of coefficients in each band."""
        return self.members.sum(axis=(0, 2))

    def mean(self, values: np.ndarray) -> np.ndarray:
        """The mean in each band, of something that has a value for each coefficient."""
        return values @ self.members.sum(axis=0).T / self.counts

    def energies(self, blocks: np.ndarray) -> np.ndarray:
        """Sums of squares (blocks, 2, bands), of blocks (blocks, side, side)."""
        squares = dctn(blocks, axes=(1, 2), norm="ortho").reshape(len(blocks), -1) ** 2
        sums = squares @ self.members.reshape(-1, squares.shape[1]).T
        return sums.reshape(len(blocks), *self.members.shape[:2])

    def quiet_power(self, energies: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        """The mean square in each band over the quiet blocks, and the weight of each block in it.

        They are the quietest ``share``, and all that chance alone could set apart from those.
        """
        counts = self.members.sum(axis=2)
        powers = energies / np.maximum(counts, 1)
        weights = (counts > 0) / np.maximum((counts > 0).sum(axis=1, keepdims=True), 1)
        chance = np.sqrt(2 * (weights**2 / np.maximum(counts, 1)).sum(axis=1))
        power = np.median(energies.sum(axis=1), axis=0) / self.counts
        for limit in (0.0, 0.0, 1 + chance):
            usual = np.maximum(power, 1e-12 * power.max() + 1e-300)
            scores = (weights * powers / usual).sum(axis=2)
            quiet = scores <= np.maximum(np.quantile(scores, share, axis=0), limit)
            halves = energies[quiet[:, 1], 0].mean(axis=0), energies[quiet[:, 0], 1].mean(axis=0)
            power = np.add(*halves) / self.counts
        return power, quiet.mean(axis=1)

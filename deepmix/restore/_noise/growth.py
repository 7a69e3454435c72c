"""How noise grows with brightness, and the change of values that makes it even."""

from dataclasses import dataclass

import numpy as np

from deepmix.restore._noise.blocks import Bands

_N_BINS = 10  # of brightness, through which the line is fitted
_LEAST_IN_A_BIN = 2.5  # times the area of a block
_FINE = 0.25  # cycles a pixel, past which a picture has little but its noise
_QUIET = 0.25  # the share of the blocks that are taken as free of fine texture
_ROOT = 2 * np.sqrt(3 / 8)  # the Anscombe transform of no photons


@dataclass(frozen=True)
class Growth:
    """In one channel, the variance at the value ``x`` is ``1 + slope * (x - middle)`` times that at
    ``middle``. A line is what photons and a sensor's own noise give, at any gain and offset.
    """

    middle: float
    deviation: float  # at the middle
    slope: float = 0.0

    @classmethod
    def of(cls, blocks: np.ndarray, independence: float, most_misfit: float) -> "Growth":
        """From blocks (blocks, side, side). The deviation is that of the fine frequencies.

        ``most_misfit`` is how far the log variances may lie from a line that is believed.
        """
        bands = Bands.of(blocks.shape[1], _FINE)
        energies, means = bands.energies(blocks), blocks.mean(axis=(1, 2))

        def measure(chosen: np.ndarray | slice) -> tuple[float, float]:
            """The brightness and the variance of the quiet ones among some blocks."""
            power, quiet = bands.quiet_power(energies[chosen], _QUIET)
            return quiet @ means[chosen] / quiet.sum(), power @ bands.counts / bands.counts.sum()

        middle = float(means.mean())
        even = cls(middle, float(measure(slice(None))[1]) ** 0.5)
        bins = np.digitize(means, np.linspace(means.min(), means.max(), _N_BINS + 1)[1:-1])
        full = np.flatnonzero(np.bincount(bins) >= max(_LEAST_IN_A_BIN / independence, 12))
        if len(full) < 3 or not most_misfit:
            return even
        members = [bins == each for each in full]
        levels, variances = np.transpose([measure(each) for each in members])
        if not variances.all():
            return even
        offsets = levels - middle
        weights = np.array([each.sum() for each in members]) ** 0.25
        slope, at_middle = np.polyfit(offsets, variances, 1, w=weights / variances)
        line = at_middle + slope * offsets
        if line.min() <= 0 or line[-1] < 1.5 * line[0]:
            return even
        # Texture varies with brightness too, but not along a line.
        misfit = np.average(np.log(variances / line) ** 2, weights=weights**2) ** 0.5
        spread = np.cov(np.log(variances), aweights=weights**2, ddof=0) ** 0.5
        if misfit > min(0.4 * spread, most_misfit):
            return even
        return cls(middle, float(at_middle**0.5), float(slope / at_middle))

    def photons_at(self, values: np.ndarray) -> np.ndarray:
        """The number of photons that is as noisy as each value. Even noise has no end of them."""
        if not self.slope:
            return np.full(values.shape, np.inf)
        photon, at_middle = self._photons()
        return at_middle + (values - self.middle) / photon

    def deviation_at(self, value: float) -> float:
        return self.deviation * max(1 + self.slope * (value - self.middle), 0) ** 0.5

    def stabilise(self, values: np.ndarray) -> np.ndarray:
        """Values about 0 whose noise has the deviation of the middle, at every brightness.

        This is the generalised Anscombe transform. It goes on as a line below no photons.
        """
        if not self.slope:
            return values - self.middle
        counts = self.photons_at(values)
        roots = 2 * np.sqrt(np.maximum(counts, 0) + 3 / 8) + np.minimum(counts, 0) * 2 / _ROOT
        return self.deviation * (roots - 2 * np.sqrt(self._photons()[1]))

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Undo `stabilise`. The mean of a root is under the root of the mean, so this is the
        unbiased inverse of Makitalo and Foi (2013), for values whose noise was averaged away.
        """
        if not self.slope:
            return values + self.middle
        photon, at_middle = self._photons()
        roots = values / self.deviation + 2 * np.sqrt(at_middle)
        above = np.maximum(roots, _ROOT)
        counts = above**2 / 4 - 3 / 8 + (roots - above) * _ROOT / 2
        counts += 1 / 4 + _ROOT / (4 * above) - 11 / (8 * above**2) + 5 * _ROOT / (8 * above**3)
        return self.middle + (counts - at_middle) * photon

    def _photons(self) -> tuple[float, float]:
        """The value of one photon, and the number of them whose noise is that of the middle."""
        photon = self.slope * self.deviation**2
        return photon, (self.deviation / photon) ** 2

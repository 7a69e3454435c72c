"""The score past which a picture is defective, and the regions that pass it."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.stats import gumbel_r

_HALO, _REACH = 0.25, 64  # the share of a peak that may spill around it, and for how many pixels
_SUSPECT_RATE = 0.02  # at which a whole set of sound pictures would hold a suspect
_UNTRUSTED = 0.15  # the share of the highest scores that may belong to flawed pictures
_CAUTION = 0.6  # times the rate, in the limit on a threshold: a fitted tail has its own error
_LEAST_SCALE = 0.08  # of a tail, times the median score, since a few scores can agree by chance
_LEAST_TO_COMPARE, _LEAST_TO_LIMIT = 4, 20  # pictures


@dataclass(frozen=True)
class Region:
    """One defect that `DefectDetector.find` reports: connected pixels above the threshold.

    Pixels that touch at a corner are connected. Within 64 pixels of a peak, scores under a quarter
    of it are its halo, and are left out.

    Attributes
    ----------
    box : tuple of int
        ``(top, left, bottom, right)``, so that ``image[top:bottom, left:right]`` holds it.
    area : int
        The number of its pixels.
    peak : float
        Its highest score, on the scale of the detector's ``threshold_``.

    References
    ----------
    A. Rosenfeld and J. L. Pfaltz, "Sequential operations in digital picture processing", Journal
    of the ACM, 1966.

    Examples
    --------
    >>> import numpy as np
    >>> from deepmix.patches import Region
    >>> top, left, bottom, right = Region(box=(28, 18, 33, 62), area=204, peak=31.5).box
    >>> np.zeros((64, 96))[top:bottom, left:right].shape
    (5, 44)
    """

    box: tuple[int, int, int, int]
    area: int
    peak: float


def severity(values: np.ndarray, threshold: float) -> np.ndarray:
    """A map over the level that marks a defect: the threshold, or more near a far higher peak.

    The coarse views see a glaring defect from far away, which would swell its box.
    """
    if values.max() * _HALO <= threshold:
        return values / max(threshold, 1e-300)
    nearby = ndimage.maximum_filter(values, 2 * _REACH + 1)
    return values / np.maximum(_HALO * nearby, threshold)


def regions(values: np.ndarray, threshold: float) -> list[Region]:
    """The regions of a map, worst first."""
    labels, _ = ndimage.label(severity(values, threshold) > 1, np.ones((3, 3)))
    found = []
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        scores = values[rows, columns][labels[rows, columns] == label]
        box = rows.start, columns.start, rows.stop, columns.stop
        found.append(Region(box, len(scores), float(scores.max())))
    return sorted(found, key=lambda region: -region.peak)


def pictures_needed(rate: float) -> int:
    """The fewest sound scores whose highest is passed no more often than this."""
    return math.ceil(1 / rate - 1 - 1e-9)


def threshold(scores: np.ndarray, rate: float) -> float:
    """The score that this share of new sound pictures exceed.

    A new score passes the k-th highest of n with probability k / (n + 1), whatever their law.
    For a rate under 1 / (n + 1), the upper half is taken as exponential, as the tail of a maximum
    tends to be. The threshold then still clears the highest.
    """
    ranked = np.sort(scores)[::-1] * 1.001  # So that rounding cannot break a tie.
    rank = rate * (len(ranked) + 1)
    if rank >= 1:
        return float(np.interp(rank, np.arange(1, len(ranked) + 1), ranked))
    half = len(ranked) // 2
    scale = max(ranked[:half].mean() - ranked[half], 0.05 * ranked[half])
    depth = math.log((half + 1) / rank)
    # The first term would do if the scale were known. The second allows for its error.
    return float(max(ranked[half] + scale * (depth + depth**2 / (2 * max(half, 10))), ranked[0]))


def suspects_among(scores: np.ndarray) -> np.ndarray:
    """Which scores lie far past the tail that the others show, and at twice the median.

    At most a quarter do.
    """
    odd = np.zeros(len(scores), bool)
    if len(scores) < _LEAST_TO_COMPARE:
        return odd
    least = max(np.sort(scores)[-(len(scores) // 4) - 1], 2 * np.median(scores))
    for _ in range(5):
        odd = scores > max(_extrapolated(scores[~odd], _SUSPECT_RATE / len(scores)), least)
    return odd


def robust_threshold(scores: np.ndarray, rate: float) -> float:
    """`threshold`, unless faint flaws among the highest scores have lifted it past all reason."""
    plain = threshold(scores, rate)
    if len(scores) < _LEAST_TO_LIMIT:
        return plain
    return min(plain, _extrapolated(scores, _CAUTION * rate))


def _extrapolated(scores: np.ndarray, rate: float) -> float:
    """The score passed at this rate, under a Gumbel law that is fitted without the highest ones.

    That is the law of a maximum, as a picture's score is. The fit is a line in its quantile plot.
    """
    ranked = np.sort(scores)[::-1]
    count = len(ranked)
    used = slice(max(int(_UNTRUSTED * count), 1), max(3 * count // 4, 3))
    quantiles = gumbel_r.isf(np.arange(1, count + 1) / (count + 1))[used]
    scale = max(np.polyfit(quantiles, ranked[used], 1)[0], _LEAST_SCALE * np.median(ranked))
    return float(ranked[used].mean() + scale * (gumbel_r.isf(rate) - quantiles.mean()))


def tint(values: np.ndarray, threshold: float, mark_sound: bool = True) -> np.ndarray:
    """RGBA to lay over a picture: yellow towards a `severity` of 1, and red past it.

    With ``mark_sound``, a picture that passes has blue over its own highest scores, however low.
    """
    severities, stops = severity(values, threshold), [0.7, 0.85, 1.0, 1.05]
    colours = np.zeros((*values.shape, 4), np.uint8)
    colours[:, :, 0] = 255
    colours[:, :, 1] = np.interp(severities, stops, [230, 220, 170, 0])
    colours[:, :, 3] = np.interp(severities, stops, [0, 90, 110, 125])
    usual, peak = np.median(values[values > 0]) if values.any() else 0, values.max()
    if mark_sound and usual < peak <= threshold:
        blue = np.interp((values - usual) / (peak - usual), [0.25, 0.7], [0, 150])
        cool = (severities < stops[1]) & (blue > colours[:, :, 3])
        colours[cool, :3] = 0, 110, 255
        colours[cool, 3] = blue[cool]
    return colours

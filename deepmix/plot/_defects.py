"""A picture with its defects marked."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from deepmix._pictures import Picture
from deepmix.patches import DefectDetector
from deepmix.patches.internal import regions, tint
from deepmix.plot._axes import axes_or_new
from deepmix.plot._images import photograph

_LABELLED = 10  # regions


def defects(
    detector: DefectDetector, image: Any, *, mask: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw a picture under its scores, with a box around each defect and the verdict as its title.

    A sound surface is left clear. Yellow is near the threshold, and red is past it.

    Parameters
    ----------
    detector : fitted DefectDetector
    image : array or path
    mask : array or path, optional
        True, or white, where to look.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(detector, DefectDetector):
        raise ValueError(
            f"defects needs a DefectDetector; got a {type(detector).__name__}. For the map of a "
            "PatchDensity, use overlay."
        )
    picture = Picture.of(image)
    values, threshold = detector.anomaly_map(picture, mask), detector.threshold_
    found, ax = regions(values, threshold), axes_or_new(ax)
    photograph(ax, picture, color=True)
    colours = tint(values, threshold, mark_sound=False)
    ax.imshow(colours, origin="upper", alpha=0.6)  # The flaw must show through.
    backing = {"facecolor": "cyan", "edgecolor": "none", "pad": 1}
    for rank, region in enumerate(found):
        top, left, bottom, right = region.box
        corner = left - 0.5, top - 0.5
        ax.add_patch(Rectangle(corner, right - left, bottom - top, fill=False, edgecolor="cyan"))
        if rank < _LABELLED:
            side = "bottom" if top > 0.08 * len(values) else "top"
            ax.text(corner[0], corner[1], f"{region.peak:.1f}", va=side, size="small", bbox=backing)
    verdict = "Defective" if found else "Sound"
    ax.set_title(f"{verdict}: score {values.max():.1f}, threshold {threshold:.1f}")
    return ax

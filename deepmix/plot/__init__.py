"""Pictures of mixtures, maps and transport plans.

Each function draws on ``ax``, or else on a new figure, and returns the axes.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        'Pictures need matplotlib, which is optional. Install it with "pip install matplotlib".'
    ) from error

from deepmix.plot._defects import defects
from deepmix.plot._differences import differences
from deepmix.plot._drift import drift
from deepmix.plot._images import overlay, sampled_patches
from deepmix.plot._layers import layers
from deepmix.plot._mixtures import ellipses, training_curve
from deepmix.plot._selection import criterion, pairs
from deepmix.plot._transport import matching, transport_plan

__all__ = [
    "defects",
    "criterion",
    "differences",
    "drift",
    "ellipses",
    "layers",
    "matching",
    "overlay",
    "pairs",
    "sampled_patches",
    "training_curve",
    "transport_plan",
]

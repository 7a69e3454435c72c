"""What the other packages of deepmix use of this one. It is not public."""

from deepmix.patches._default_model import patch_model
from deepmix.patches._defects.verdict import regions, severity, tint
from deepmix.patches._density import fit_until
from deepmix.patches._geometry import Geometry

__all__ = ["Geometry", "fit_until", "patch_model", "regions", "severity", "tint"]

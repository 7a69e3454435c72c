"""What the other packages of deepmix use of this one. It is not public."""

from deepmix.patches._default_model import patch_model
from deepmix.patches._defects.surface import read_mask
from deepmix.patches._defects.verdict import regions, severity, tint
from deepmix.patches._density import fit_until
from deepmix.patches._files import pillow_pixels, read_pixels
from deepmix.patches._geometry import MAX_PATCH_SIZE, Geometry
from deepmix.patches._images import (
    LUMA,
    SUFFIXES,
    Picture,
    list_images,
    name_order,
    pictures_in,
    white_level,
)

__all__ = [
    "LUMA",
    "MAX_PATCH_SIZE",
    "SUFFIXES",
    "Geometry",
    "Picture",
    "fit_until",
    "list_images",
    "name_order",
    "patch_model",
    "pictures_in",
    "pillow_pixels",
    "read_mask",
    "read_pixels",
    "regions",
    "severity",
    "tint",
    "white_level",
]

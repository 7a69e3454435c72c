"""What the other packages of deepmix use of this one. It is not public."""

from deepmix.patches._default_model import patch_model
from deepmix.patches._density import fit_until
from deepmix.patches._files import pillow_pixels, read_pixels
from deepmix.patches._geometry import MAX_PATCH_SIZE, Geometry
from deepmix.patches._images import LUMA, SUFFIXES, Picture, list_images, name_order, white_level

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
    "pillow_pixels",
    "read_pixels",
    "white_level",
]

"""Pictures and masks, from files and arrays of any depth, and back to files. It is not public."""

from deepmix._pictures.depths import needed_bits
from deepmix._pictures.folders import SUFFIXES, list_images, name_order, pictures_in
from deepmix._pictures.masks import masks_for, read_mask
from deepmix._pictures.picture import LUMA, Picture, read_image
from deepmix._pictures.stacks import Stack
from deepmix._pictures.writing import LOSSLESS, ResultFile

__all__ = [
    "LOSSLESS",
    "LUMA",
    "SUFFIXES",
    "Picture",
    "ResultFile",
    "Stack",
    "list_images",
    "masks_for",
    "name_order",
    "needed_bits",
    "pictures_in",
    "read_image",
    "read_mask",
]

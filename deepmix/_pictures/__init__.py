"""Pictures and masks, from files and arrays of any depth, and back to files. It is not public."""

# ruff: noqa: F401  (its imports are what it exports)

from deepmix._pictures.depths import needed_bits
from deepmix._pictures.folders import SUFFIXES, list_images, name_order, pictures_in
from deepmix._pictures.masks import masks_for, read_mask
from deepmix._pictures.picture import LUMA, Picture, read_image
from deepmix._pictures.stacks import Stack
from deepmix._pictures.writing import LOSSLESS, ResultFile

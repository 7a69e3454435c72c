"""Images in; patch rows, densities and maps out."""

from deepmix._pictures import read_image
from deepmix.patches._defects.verdict import Region
from deepmix.patches._density import PatchDensity
from deepmix.patches._detector import DefectDetector
from deepmix.patches._sampling import patch_symmetries, sample_patches

__all__ = [
    "DefectDetector",
    "PatchDensity",
    "Region",
    "patch_symmetries",
    "read_image",
    "sample_patches",
]

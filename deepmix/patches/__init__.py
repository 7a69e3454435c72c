"""Images in; patch rows, densities and maps out."""

from deepmix.patches._density import PatchDensity
from deepmix.patches._detector import DefectDetector
from deepmix.patches._images import read_image
from deepmix.patches._sampling import patch_symmetries, sample_patches

__all__ = ["DefectDetector", "PatchDensity", "patch_symmetries", "read_image", "sample_patches"]

"""What the other packages of deepmix use of this one. It is not public."""

from deepmix.patches._default_model import patch_model
from deepmix.patches._defects.notes import Notes
from deepmix.patches._defects.verdict import regions, tint
from deepmix.patches._density import fit_until, novelty_of
from deepmix.patches._detector import notes_of
from deepmix.patches._geometry import Geometry

"""What other packages may use of `deepmix.selection`. It is not public."""

from deepmix.selection._candidates import Candidate, Criterion
from deepmix.selection._choice import Contest
from deepmix.selection._models import Model
from deepmix.selection._shared import Holder, as_it_came, check_held, fit_to, seeded

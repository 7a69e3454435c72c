"""What the command uses of this package. It is not public."""

from deepmix.restore._estimates import plane_noises
from deepmix.restore._inputs import Original, check_kernel

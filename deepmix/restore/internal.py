"""What the command uses of this package. It is not public."""

from deepmix.restore._files import LOSSLESS, Form

__all__ = ["LOSSLESS", "Form"]

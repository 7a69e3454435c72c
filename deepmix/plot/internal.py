"""What the command and the demo use of this package. It is not public."""

from deepmix.plot._images import beside

__all__ = ["beside"]

"""Mixture density models, and optimal transport between them."""

import lazy_loader

from deepmix._saving.moved import register_moved_modules

__version__ = "0.4.0"

# The names in __init__.pyi are imported on first use, so the command starts without scikit-learn.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name not in ("patches", "restore", "transport")]

register_moved_modules()

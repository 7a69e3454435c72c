"""Fitted models in files, and all that is known of earlier releases. See docs/saving.md."""

import lazy_loader

# The estimators import the migrations, and the files import the estimators.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"_files": ["load", "save"]}
)

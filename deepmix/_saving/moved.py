"""The modules that pickles of formats 1 to 3 name, and that have moved since."""

import pkgutil
import sys
from functools import partial
from types import ModuleType
from typing import Any

# For each, under "deepmix.": the class that it had, and where that is now.
_MOVED = {
    "mixture._deep": "mixture:DeepGaussianMixture",
    "transport._bags": "transport._words.bags:Bags",
    "transport._neighbors": "transport:WMDNeighbors",
    "transport._search": "transport._words.search:Index",
}


def register_moved_modules() -> None:
    for name, home in _MOVED.items():
        module = ModuleType(f"deepmix.{name}")
        vars(module)["__getattr__"] = partial(_find, home)
        sys.modules[module.__name__] = module


def _find(home: str, name: str) -> Any:
    if name != home.partition(":")[2]:
        raise AttributeError(name)
    return pkgutil.resolve_name(f"deepmix.{home}")

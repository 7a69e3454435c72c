"""Where the pickles of earlier releases look for classes that have moved since."""

import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

# For each module that a pickle names: its names, and where each is now, all under "deepmix.".
_REMOVED_MODULES = {
    "mixture._deep": {"DeepGaussianMixture": "mixture:DeepGaussianMixture"},
    "transport._bags": {"Bags": "transport._words.bags:Bags"},
    "transport._neighbors": {"WMDNeighbors": "transport:WMDNeighbors"},
    "transport._search": {"Index": "transport._words.search:Index"},
}


def moved_names(module: str) -> Callable[[str], Any]:
    """A module's ``__getattr__``, which finds the names that it once had."""
    homes = _REMOVED_MODULES[module.removeprefix("deepmix.")]

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home, new_name = homes[name].split(":")
        return getattr(import_module(f"deepmix.{home}"), new_name)

    return find


def register_removed_modules() -> None:
    for name in _REMOVED_MODULES:
        module = ModuleType(f"deepmix.{name}")
        vars(module)["__getattr__"] = moved_names(module.__name__)
        sys.modules[module.__name__] = module

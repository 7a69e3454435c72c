"""What a detector remembers of its training pictures, and what it tells a user of them."""

from typing import NamedTuple

import numpy as np

from deepmix._pictures import Picture
from deepmix._state import Fields, is_list, require
from deepmix.patches._defects.training import FOLDS, Fit
from deepmix.patches._defects.verdict import pictures_needed

_FAR = 1.5  # times a side of the nearest training picture


class Notes(NamedTuple):
    suspects: list[int]  # places in the training list
    suspect_names: list[str]
    warnings: list[str]
    sizes: list[list[int]]  # each height and width that was seen

    @classmethod
    def of(cls, fields: Fields) -> "Notes":
        """From a saved mapping, which is checked."""
        names = set(cls._fields)
        require(isinstance(fields, dict) and set(fields) == names, f"notes must be {sorted(names)}")
        notes = cls(**fields)
        texts = notes.suspect_names, notes.warnings
        require(is_list(notes.suspects, int), "suspects must be whole numbers")
        require(all(is_list(each, str) for each in texts), "Its names and warnings must be text")
        pairs = is_list(notes.sizes, list) and all(is_list(size, int) for size in notes.sizes)
        sound = pairs and all(len(size) == 2 and min(size) > 0 for size in notes.sizes)
        require(sound, "sizes must be heights and widths")
        return notes

    def odd_size(self, picture: Picture) -> str | None:
        """A warning, if the picture's size is far from every one in training."""
        if not self.sizes:
            return None
        height, width = picture.pixels.shape[:2]
        longer = np.maximum(self.sizes, [height, width])
        shorter = np.minimum(self.sizes, [height, width])
        ratios = (longer / shorter).max(axis=1)
        if ratios.min() <= _FAR:
            return None
        nearest = self.sizes[ratios.argmin()]
        return (
            f"{picture.name} is {height} x {width} pixels, and the nearest training picture was "
            f"{nearest[0]} x {nearest[1]}. The threshold may not hold for it: check its "
            "magnification, or train on pictures of its size."
        )


def assumption(rate: float, fit: Fit, split: bool) -> str:
    scored = "quarters, taken to vary as whole pictures do" if split else "pictures"
    return (
        f"A false_alarm_rate of {rate:g} takes {max(pictures_needed(rate), FOLDS)} sound pictures "
        f"to measure, and the threshold rests on {len(fit.held_out)} {scored}. It assumes that "
        "high scores thin out exponentially. Give more pictures, or ask for a higher rate."
    )


def suspicion(fit: Fit, names: list[str]) -> str:
    scores = zip(names, fit.suspects.values(), strict=True)
    listed = ", ".join(f"{name} scores {score:.1f}" for name, score in scores)
    return (
        f"{len(names)} training picture(s) look unlike the rest, and were left out. {listed}, "
        f"where no other passes {fit.held_out.max():.1f}. Look at each: is it sound? New "
        "pictures like it will be called defective, unless you train on more of its kind."
    )

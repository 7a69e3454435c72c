"""Pictures as whole levels, and the dequantised rows that are drawn from them."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from tqdm.auto import tqdm

from deepmix._pictures import Picture, list_images, needed_bits
from deepmix._spans import spans
from deepmix.patches._geometry import Geometry


@dataclass(frozen=True)
class Levels:
    """Pictures as integers under ``2**bits``, from which patches are drawn."""

    images: list[np.ndarray]
    geometry: Geometry
    bits: int

    @classmethod
    def of(cls, images: Any, geometry: Geometry, bits: int | None = None, verbose: int = 0) -> Self:
        """Read the pictures, at a fitted model's ``bits`` or else at those that they need."""
        listed = list_images(images)
        with tqdm(listed, desc="reading", unit="image", delay=1.0, disable=not verbose) as bar:
            pictures = [
                Picture.of(image, index).check_size(geometry.size).only(geometry.color)
                for index, image in enumerate(bar)
            ]
        if bits is None:
            needed = [needed_bits(each.pixels, each.white) for each in pictures]
            bits = int(np.quantile(needed, 0.5, method="higher"))
        else:
            for picture in pictures:
                _warn_if_flattened(picture, bits)
        return cls([each.levels(geometry.color, bits) for each in pictures], geometry, bits)

    def draw(
        self, n: int, rng: np.random.Generator, dtype: type, augment: bool = False
    ) -> np.ndarray:
        """Rows from random places, equally many from each picture, in random order."""
        geometry, count = self.geometry, len(self.images)
        places, values = rng.permutation(n), np.empty((n, geometry.n_values), self.images[0].dtype)
        for share, index in zip(np.array_split(places, count), rng.permutation(count), strict=True):
            windows = geometry.windows(self.images[index])
            corners = rng.integers(windows.shape[:2], size=(len(share), 2))
            values[share] = windows[corners[:, 0], corners[:, 1]].reshape(-1, geometry.n_values)
        if augment:
            choices = rng.integers(8, size=n)
            for index, order in enumerate(geometry.permutations()):
                values[choices == index] = values[choices == index][:, order]
        return self.rows(values, rng, dtype)

    def rows(self, patches: np.ndarray, rng: np.random.Generator, dtype: Any) -> np.ndarray:
        """Rows from a stack of patches. Noise of one level gives them a density."""
        levels = patches.reshape(-1, self.geometry.n_values)
        rows = np.empty((len(levels), self.geometry.width), dtype)
        for block in spans(len(levels), 1, 1024):
            values = rng.random(levels[block].shape, dtype)
            values += levels[block]
            np.multiply(self.geometry.to_rows(values), 2.0**-self.bits, out=rows[block])
        return rows


def _warn_if_flattened(picture: Picture, bits: int) -> None:
    deeper = needed_bits(picture.pixels, picture.white) > bits
    if deeper and np.ptp(picture.pixels) / picture.white < 4 / 2**bits:
        warnings.warn(
            f"{picture.name} spans under 4 of the {2**bits:,} levels that the model was fitted to, "
            "so its texture is lost. Fit a model to pictures like it.",
            stacklevel=4,
        )

"""Whether `novelty_score` and `novelty_map` tell changed photographs from their originals.

python examples/benchmarks/novelty.py DATA MODEL      a model from `deepmix fit`
python examples/benchmarks/novelty.py textures        usage in a pipeline, beside binary patterns
"""

import io
import sys
import time

import numpy as np
from common import Table, photographs
from PIL import Image, ImageFilter
from scipy import ndimage
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from deepmix import load
from deepmix.patches import PatchDensity

NOISE = np.random.default_rng(0)


def levels(values):
    return np.rint(values).clip(0, 255).astype(np.uint8)


def compressed(image):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=40)
    return np.asarray(Image.open(file))


def enlarged(image):
    picture = Image.fromarray(image)
    small = picture.resize([round(2 * side / 3) for side in picture.size])
    return np.asarray(small.resize(picture.size))


CHANGES = {
    "blur": lambda x: levels(ndimage.gaussian_filter(x.astype(float), 0.8)),
    "noise": lambda x: levels(NOISE.normal(x, 5)),
    "JPEG": compressed,
    "enlarged": enlarged,
    "sharpened": lambda x: np.asarray(
        Image.fromarray(x).filter(ImageFilter.UnsharpMask(1, 150, 0))
    ),
    "median": lambda x: ndimage.median_filter(x, 3),
    "posterised": lambda x: x // 12 * 12,
}


def middle(image, side):
    top, left = ((length - side) // 2 for length in image.shape)
    return image[top : top + side, left : left + side]


def protocol(model, images, changes):
    """A map's entries count where their window lies wholly in the crop."""
    truth = np.zeros((224, 224), bool)
    middle(truth, 96)[:] = True
    truth = np.tile(middle(truth, 176).ravel(), len(images))
    usual, rows = model.novelty_score(images), []
    table = Table("AUROC", "pictures", "regions")
    for name, change in changes.items():
        copies, maps = [change(image) for image in images], []
        for image, copy in zip(images, copies, strict=True):
            crop = middle(image, 224).copy()
            middle(crop, 96)[:] = middle(middle(copy, 224), 96)
            maps.append(middle(model.novelty_map(crop), 176))
        scores = np.r_[usual, model.novelty_score(copies)]
        whole = roc_auc_score(np.repeat([0, 1], len(images)), scores)
        rows.append([whole, roc_auc_score(truth[::7], np.ravel(maps)[::7])])
        table.add(name, *(f"{value:.3f}" for value in rows[-1]))
    table.add("mean", *(f"{value:.3f}" for value in np.mean(rows, axis=0)))
    table = Table("unchanged", "past the 20% mark", "5%", "1%")
    small = model.novelty_score([middle(image, 64) for image in images])
    found = {"pictures": usual, "crops of 64": small}
    for window in (24, 48, 96):
        maps = [model.novelty_map(middle(image, 224), window) for image in images]
        found[f"windows of {window}"] = np.array([middle(each, 224 - window) for each in maps])
    for name, scores in found.items():
        table.add(name, *(f"{np.mean(scores > -np.log(p)):.1%}" for p in (0.2, 0.05, 0.01)))


def speed(model, image):
    table = Table("a picture's score", "CPU seconds")
    for width, height in [(64, 64), (481, 321), (4000, 3000)]:
        resized = np.asarray(Image.fromarray(image).convert("RGB").resize((width, height)))
        began = time.process_time()
        for _ in range(10):
            model.novelty_score(resized)
        table.add(f"{width} x {height}", f"{(time.process_time() - began) / 10:.3f}")


def textures():
    """Tiles of 32 pixels: those of each picture's upper half train, and the others test."""
    from skimage import data, feature

    names = "brick grass gravel moon page text coins cell immunohistochemistry hubble_deep_field"
    halves = {0: ([], []), 1: ([], [])}
    for name in names.split():
        image = np.asarray(Image.fromarray(getattr(data, name)()).convert("L"))
        for half, (tiles, labels) in zip(np.array_split(image, 2), halves.values(), strict=True):
            grid = np.lib.stride_tricks.sliding_window_view(half, (32, 32))[::32, ::32]
            tiles += list(NOISE.permutation(np.concatenate(grid))[:60])
            labels += [name] * (len(tiles) - len(labels))

    def patterns(tile):
        rings = [(8, 1), (16, 2), (24, 3)]
        codes = [feature.local_binary_pattern(tile, n, r, "uniform").astype(int) for n, r in rings]
        counts = [np.bincount(each.ravel(), minlength=26) for each in codes]
        return np.sqrt(np.concatenate(counts) / tile.size)

    (train, y), (test, truth) = halves.values()
    table = Table(f"{len(test)} tiles", "accuracy", "with a StandardScaler")
    density = PatchDensity(random_state=0).fit(train)
    for name, features in [("usage", density.transform), ("LBP", lambda x: [*map(patterns, x)])]:
        X, Y = features(train), features(test)
        models = (
            make_pipeline(*scaler, LogisticRegression()) for scaler in ([], [StandardScaler()])
        )
        table.add(name, *(f"{model.fit(X, y).score(Y, truth):.3f}" for model in models))


if __name__ == "__main__":
    if sys.argv[1] == "textures":
        textures()
    else:
        model, images = load(sys.argv[2]), photographs(sys.argv[1], "test")
        protocol(model, images, CHANGES)
        speed(model, images[0])

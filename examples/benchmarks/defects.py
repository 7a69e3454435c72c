"""How well `DefectDetector` finds real defects, how often it cries wolf, and how long it takes.

FOLDER holds one folder for each surface, laid out as in MVTec AD: train/good, test/good,
test/KIND and, if there are masks, ground_truth/KIND/NAME_mask.png. With --spoil, the training
set has one picture half black, or 5% of defective ones, which are taken from the test pictures
and then not judged.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from common import Table, timed
from sklearn.metrics import roc_auc_score

from deepmix.patches import DefectDetector, read_image

PIXEL_STEP = 23  # The pixel AUROC takes one pixel in so many.


def levels(path):
    image = np.rint(255 * read_image(path, color=True)).astype(np.uint8)
    return image if np.ptp(image, axis=2).any() else image[:, :, 0].copy()


def fit(train, seed):
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of few or odd pictures
        return timed(partial(DefectDetector(random_state=seed).fit, train))


def pixel_auroc(folder, paths, pixels):
    if not (folder / "ground_truth").is_dir():
        return "none"
    truths = []
    for path, values in zip(paths, pixels, strict=True):
        mask = folder / "ground_truth" / path.parent.name / f"{path.stem}_mask.png"
        sound = path.parent.name == "good"
        truths.append(0 * values if sound else read_image(mask).ravel()[::PIXEL_STEP] > 0.5)
    return f"{100 * roc_auc_score(np.concatenate(truths), np.concatenate(pixels)):.1f}"


def spoiled(train, test, flawed, seed):
    """For each way to spoil the training set: the pictures, and which test pictures remain."""
    rng = np.random.default_rng(seed)
    dark = train[0].copy()
    dark[:, dark.shape[1] // 2 :] = 0
    yield [dark, *train[1:]], np.ones(len(test), bool)
    taken = rng.choice(np.flatnonzero(flawed), round(len(train) / 19), replace=False)
    yield train + [test[index] for index in taken], ~np.isin(np.arange(len(test)), taken)


def measure(folder, seed, spoil):
    train = [levels(path) for path in sorted(folder.glob("train/good/*"))]
    paths = sorted(folder.glob("test/*/*"))
    test, flawed = list(map(levels, paths)), np.array([p.parent.name != "good" for p in paths])
    fit_time, detector = fit(train, seed)
    peaks, pixels, map_time = [], [], 0
    for image in test:
        seconds, values = timed(partial(detector.anomaly_map, image))
        peaks.append(values.max())
        pixels.append(values.ravel()[::PIXEL_STEP].copy())
        map_time += seconds
    scores = np.array(peaks)
    alarms = scores > detector.threshold_
    cells = [
        len(detector.suspects_),
        f"{100 * roc_auc_score(flawed, scores):.1f}",
        pixel_auroc(folder, paths, pixels),
    ]
    for kind in (flawed, ~flawed):
        cells.append(f"{alarms[kind].sum()} of {kind.sum()}")
    megapixels = sum(image.shape[0] * image.shape[1] for image in test) / 1e6
    cells += [f"{fit_time:.0f}", f"{map_time / megapixels:.2f}"]
    for pictures, judged in spoiled(train, test, flawed, seed) if spoil else ():
        found = fit(pictures, seed)[1].predict([test[i] for i in np.flatnonzero(flawed & judged)])
        cells.append(f"{np.sum(found == -1)} for {alarms[flawed & judged].sum()}")
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--spoil", action="store_true")
    options = parser.parse_args()
    table = Table(
        *("Surface", "Suspects", "AUROC", "Of pixels", "Found", "False alarms"),
        *("Fit, s", "Map, s a megapixel"),
        *(("Found, one half black", "Found, 5% defective") if options.spoil else ()),
    )
    for folder in sorted(path.parents[1] for path in options.folder.glob("*/train/good")):
        table.add(folder.name, *measure(folder, options.seed, options.spoil))


if __name__ == "__main__":
    main()

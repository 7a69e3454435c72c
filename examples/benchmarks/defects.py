"""How well `DefectDetector` finds real defects, how often it cries wolf, and how long it takes.

FOLDER holds one folder for each surface, laid out as in MVTec AD: train/good, test/good,
test/KIND and ground_truth/KIND/NAME_mask.png. The times in ms are for a megapixel.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from deepmix.patches import DefectDetector, read_image

PIXEL_STEP = 23  # The pixel AUROC takes one pixel in so many.


def read(folder):
    """The training pictures, the test pictures, and each test picture's true mask."""
    train = [levels(path) for path in sorted(folder.glob("train/good/*"))]
    paths = sorted(folder.glob("test/*/*"))
    test, truths = [levels(path) for path in paths], []
    for path, image in zip(paths, test, strict=True):
        mask = folder / "ground_truth" / path.parent.name / f"{path.stem}_mask.png"
        sound = path.parent.name == "good"
        truths.append(np.zeros(image.shape[:2], bool) if sound else read_image(mask) > 0.5)
    return train, test, truths, np.array([path.parent.name != "good" for path in paths])


def levels(path):
    image = np.rint(255 * read_image(path, color=True)).astype(np.uint8)
    return image if np.ptp(image, axis=2).any() else image[:, :, 0].copy()


def exposed(images, gain):
    return [np.rint(np.minimum(gain * image, 255)).astype(np.uint8) for image in images]


def standard_error(flawed, scores):
    """Of the AUROC, by resampling the pictures."""
    rng, (sound, broken) = np.random.default_rng(0), (scores[~flawed], scores[flawed])
    draws = [(rng.choice(sound, len(sound)), rng.choice(broken, len(broken))) for _ in range(500)]
    return np.std([np.mean(b[:, None] > s) for s, b in draws])


def timed(job, *arguments):
    began = time.perf_counter()
    return job(*arguments), time.perf_counter() - began


def measure(folder, seed, exposures):
    train, test, truths, flawed = read(folder)
    detector, fit_time = timed(DefectDetector(false_alarm_rate=0.1, random_state=seed).fit, train)
    peaks, pixels, map_time = [], [], 0
    for image in test:
        values, seconds = timed(detector.anomaly_map, image)
        peaks.append(values.max())
        pixels.append(values.ravel()[::PIXEL_STEP].copy())
        map_time += seconds
    megapixels = sum(truth.size for truth in truths) / 1e6
    scores, truth = np.array(peaks), np.concatenate([t.ravel()[::PIXEL_STEP] for t in truths])
    alarms = scores > detector.threshold_
    row = {
        "pictures": 100 * roc_auc_score(flawed, scores),
        "+-": 100 * standard_error(flawed, scores),
        "pixels": 100 * roc_auc_score(truth, np.concatenate(pixels)),
        "sound": np.sum(~flawed),
        "alarms": np.sum(alarms[~flawed]),
        "flawed": np.sum(flawed),
        "found": np.sum(alarms[flawed]),
        "fit s": fit_time,
        "map ms": 1000 * map_time / megapixels,
    }
    for gain in exposures:
        scores, seconds = timed(detector.anomaly_scores, exposed(test, gain))
        row |= {
            "score ms": 1000 * seconds / megapixels,
            f"x{gain}": 100 * roc_auc_score(flawed, scores),
        }
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--exposures", type=float, nargs="*", default=[0.8, 1.25])
    options = parser.parse_args()
    rows, folders = [], sorted(path.parents[1] for path in options.folder.glob("*/train/good"))
    for folder in folders:
        row = measure(folder, options.seed, options.exposures)
        if not rows:
            print(" " * 12 + "".join(f"{name:>9}" for name in row))
        rows.append(list(row.values()))
        print(f"{folder.name:12}" + "".join(f"{value:9.1f}" for value in rows[-1]), flush=True)
    print(f"{'mean':12}" + "".join(f"{value:9.1f}" for value in np.mean(rows, axis=0)))


if __name__ == "__main__":
    main()

"""How verdicts compare with the labels that folders give."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from deepmix._pictures import name_order, pictures_in

GOOD = "good"  # the folder of sound pictures, as in MVTec AD
_FALSE_ALARM_SHARES = (0, 0.01, 0.02, 0.05, 0.1, 0.2)

Result = dict[str, Any]  # of one picture, as `--json` prints it


def with_classes(arguments: list[str]) -> list[str]:
    """A folder that has `good` in it stands for its own pictures and those of its folders."""
    expanded = []
    for text in arguments:
        folders = []
        if Path(text, GOOD).is_dir():
            inner = sorted(Path(text).glob("[!.]*/"), key=name_order)
            folders = [str(each) for each in [Path(text), *inner] if pictures_in(each)]
        expanded += folders or [text]
    return expanded


def labels_of(paths: list[Any]) -> dict[Any, str]:
    """The name of each picture's folder, where that is `good` or lies beside it."""
    folders = {path: Path(path).absolute().parent for path in paths}
    homes = {folder.parent for folder in folders.values() if folder.name == GOOD}
    return {path: folder.name for path, folder in folders.items() if folder.parent in homes}


def error_of(result: Result) -> str | None:
    """The kind of error, where the verdict goes against the label."""
    if result["label"] is None or (result["label"] == GOOD) == (result["verdict"] == "sound"):
        return None
    return "False alarm" if result["label"] == GOOD else "Missed"


def evaluate(results: list[Result]) -> dict[str, Any] | None:
    sound, flawed = _scores(results)
    if not (len(sound) and len(flawed)):
        return None
    truth = [False] * len(sound) + [True] * len(flawed)
    errors = [error_of(result) for result in results]
    return {
        "auroc": float(roc_auc_score(truth, np.concatenate([sound, flawed]))),
        "n_sound": len(sound),
        "false_alarms": errors.count("False alarm"),
        "n_defective": len(flawed),
        "missed": errors.count("Missed"),
    }


def describe(evaluation: dict[str, Any], threshold: float) -> str:
    return (
        "AUROC {auroc:.3f}. At the threshold of {threshold:.2f}: {false_alarms} false alarm(s) in "
        "{n_sound} sound pictures, and {missed} missed of {n_defective} defective ones."
    ).format(threshold=threshold, **evaluation)


def choices(results: list[Result], in_use: float) -> list[tuple[float, str, str]]:
    """The lowest thresholds for a few rates of false alarms, and the highest that misses nothing.

    Each comes with its false alarms and its misses. It has two decimals, so that giving it to
    ``--threshold`` gives its row.
    """
    sound, flawed = _scores(results)
    ranked = np.sort(sound)[::-1]
    passed = (ranked[int(share * len(sound))] for share in _FALSE_ALARM_SHARES)
    thresholds = {math.ceil(100 * score) / 100 for score in passed}
    thresholds |= {in_use, (math.ceil(100 * flawed.min()) - 1) / 100}

    def share(wrong: np.ndarray) -> str:
        return f"{wrong.sum()} of {len(wrong)} ({wrong.mean():.0%})"

    descending = sorted((each for each in thresholds if each > 0), reverse=True)
    return [(each, share(sound > each), share(flawed <= each)) for each in descending]


def _scores(results: list[Result]) -> tuple[np.ndarray, np.ndarray]:
    """Of the pictures that are labelled sound, and of those that are labelled otherwise."""
    sound = [result["score"] for result in results if result["label"] == GOOD]
    flawed = [result["score"] for result in results if result["label"] not in (GOOD, None)]
    return np.array(sound), np.array(flawed)

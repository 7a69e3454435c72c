"""Print each picture's score and verdict. The exit status is 3 if any is defective."""

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from deepmix._cli._shell import add_mask, check_outputs, load_model, pictures, printable, report

DEFECTIVE = 3
_GOOD = "good"  # the folder of sound pictures, as in MVTec AD


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL.npz", help="a model from `deepmix fit --defects`")
    add(
        "images",
        nargs="+",
        metavar="IMAGES",
        help="picture files, or folders of them. With a folder `good` beside folders of defects, "
        "the AUROC and the errors are given too",
    )
    add("--report", type=Path, metavar="DIR", help="write DIR/index.html, worst picture first")
    add("--json", action="store_true", help="print one JSON object instead of lines")
    add_mask(parser)


def main(options: Namespace) -> int:
    from deepmix._cli._report import Report, describe
    from deepmix._pictures import Picture, read_mask
    from deepmix._threads import thread_map
    from deepmix.patches import DefectDetector
    from deepmix.patches.internal import regions

    detector = load_model(options.model, DefectDetector, "deepmix fit --defects")
    paths = pictures(_with_classes(options.images))
    mask = None if options.mask is None else read_mask(options.mask)
    threshold, labels = detector.threshold_, _labels(paths)
    page = Report(threshold) if options.report else None
    if page:
        options.report.mkdir(parents=True, exist_ok=True)
        check_outputs([options.model, *paths], [options.report / "index.html"])
    detector.set_params(n_jobs=1 if len(paths) > 1 else None)  # Whole pictures share cores best.

    def look(path: Any) -> Any:
        try:
            picture = Picture.of(path)
            return picture, detector.anomaly_map(picture, mask)
        except (ValueError, OSError) as error:
            return error

    results, errors = [], []
    bar = tqdm(paths, unit="image", delay=1.0, disable=options.quiet)
    for path, seen in zip(bar, thread_map(look, paths, None), strict=True):
        if isinstance(seen, Exception):
            with tqdm.external_write_mode(sys.stderr):
                errors.append(report(seen))
            continue
        picture, values = seen
        score = float(values.max())
        verdict = "sound" if score <= threshold else "defective"
        result = {"image": str(path), "score": score, "verdict": verdict, "label": labels.get(path)}
        if page or options.json:
            result["regions"] = [asdict(region) for region in regions(values, threshold)]
        results.append(result)
        if page:
            page.add(result, picture, values)
        if not options.json:
            tqdm.write(f"{score:.2f}\t{verdict}\t{printable(path)}", sys.stdout)
    evaluation = _evaluate(results)
    if options.json:
        whole = {"threshold": threshold, "images": results, "evaluation": evaluation}
        print(json.dumps(whole, indent=2))
    elif evaluation:
        print(f"# {describe(evaluation, threshold)}")
    if page:
        page.write(options.report / "index.html", options.model, evaluation, errors)
    if errors:
        return 1
    return DEFECTIVE if any(result["verdict"] != "sound" for result in results) else 0


def _with_classes(arguments: list[str]) -> list[str]:
    """A folder that has `good` in it stands for its own pictures and those of its folders."""
    from deepmix._pictures import name_order, pictures_in

    expanded = []
    for text in arguments:
        folders = []
        if Path(text, _GOOD).is_dir():
            inner = [each for each in Path(text).iterdir() if each.is_dir() and each.name[0] != "."]
            folders = [
                each for each in [Path(text), *sorted(inner, key=name_order)] if pictures_in(each)
            ]
        expanded += [str(folder) for folder in folders] or [text]
    return expanded


def _labels(paths: list[Any]) -> dict[Any, str]:
    """The name of each picture's folder, where that is `good` or lies beside it."""
    folders = {path: Path(path).absolute().parent for path in paths}
    homes = {folder.parent for folder in folders.values() if folder.name == _GOOD}
    return {path: folder.name for path, folder in folders.items() if folder.parent in homes}


def _evaluate(results: list[dict[str, Any]]) -> dict[str, Any] | None:
    from sklearn.metrics import roc_auc_score

    sound = [result for result in results if result["label"] == _GOOD]
    flawed = [result for result in results if result["label"] not in (_GOOD, None)]
    if not (sound and flawed):
        return None
    truth = [False] * len(sound) + [True] * len(flawed)
    return {
        "auroc": float(roc_auc_score(truth, [result["score"] for result in sound + flawed])),
        "n_sound": len(sound),
        "false_alarms": sum(result["verdict"] != "sound" for result in sound),
        "n_defective": len(flawed),
        "missed": sum(result["verdict"] == "sound" for result in flawed),
    }

"""Print each picture's score and verdict. The exit status is 3 if any is defective."""

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from deepmix._cli._evaluation import GOOD, Result, choices, describe, evaluate, labels_of
from deepmix._cli._shell import (
    add_mask,
    add_overwrite,
    check_outputs,
    check_unnamed,
    load_model,
    pictures,
    positive,
    printable,
    report,
    say,
)

DEFECTIVE = 3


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
    add(
        "--threshold",
        type=positive,
        metavar="T",
        help="the score above which a picture is defective (default: the model's own)",
    )
    add("--report", type=Path, metavar="DIR", help="write DIR/index.html, worst picture first")
    add("--json", action="store_true", help="print one JSON object instead of lines")
    add_mask(parser)
    add_overwrite(parser)


def main(options: Namespace) -> int:
    from deepmix._cli._report import Report, is_report
    from deepmix._pictures import Picture, read_mask
    from deepmix._threads import thread_map
    from deepmix.patches import DefectDetector
    from deepmix.patches.internal import notes_of, regions

    detector = load_model(options.model, DefectDetector, "deepmix fit --defects")
    paths = pictures(_with_classes(options.images))
    mask = None if options.mask is None else read_mask(options.mask)
    threshold = options.threshold or detector.threshold_
    labels, notes = labels_of(paths), notes_of(detector)
    page = Report(threshold) if options.report else None
    if page:
        options.report.mkdir(parents=True, exist_ok=True)
        index = options.report / "index.html"
        check_outputs([options.model, options.mask, *paths], [index])
        check_unnamed(options, [index], own=is_report(index))
    detector.set_params(n_jobs=1 if len(paths) > 1 else None)  # Whole pictures share cores best.

    if notes.suspect_names:
        say(f"left out of training, as unlike the rest: {', '.join(notes.suspect_names)}")

    def look(path: Any) -> Any:
        try:
            picture = Picture.of(path)
            return picture, detector.anomaly_map(picture, mask)
        except (ValueError, OSError) as error:
            return error

    results, errors, odd_sizes = [], [], []
    bar = tqdm(paths, unit="image", delay=1.0, disable=options.quiet)
    for path, seen in zip(bar, thread_map(look, paths, None), strict=True):
        if isinstance(seen, Exception):
            errors.append(report(seen))
            continue
        picture, values = seen
        odd_sizes.append(notes.odd_size(picture))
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
    evaluation = evaluate(results)
    if options.json:
        whole = {"threshold": threshold, "images": results, "evaluation": evaluation}
        print(json.dumps(whole, indent=2))
    elif evaluation:
        print(f"# {describe(evaluation, threshold)}")
    if evaluation:
        sys.stdout.flush()
        _tell_choices(results, threshold)
    if page:
        troubles = [f"Not inspected: {error}" for error in errors] + _briefly(odd_sizes)
        page.write(index, options.model, notes, evaluation, troubles)
    if errors:
        return 1
    return DEFECTIVE if any(result["verdict"] != "sound" for result in results) else 0


def _with_classes(arguments: list[str]) -> list[str]:
    """A folder that has `good` in it stands for its own pictures and those of its folders."""
    from deepmix._pictures import name_order, pictures_in

    expanded = []
    for text in arguments:
        folders = []
        if Path(text, GOOD).is_dir():
            inner = [each for each in Path(text).iterdir() if each.is_dir() and each.name[0] != "."]
            folders = [
                each for each in [Path(text), *sorted(inner, key=name_order)] if pictures_in(each)
            ]
        expanded += [str(folder) for folder in folders] or [text]
    return expanded


def _briefly(odd_sizes: list[str | None]) -> list[str]:
    found = [each for each in odd_sizes if each]
    return found[:1] + [f"So too for {len(found) - 1} more picture(s)."] * (len(found) > 1)


def _tell_choices(results: list[Result], in_use: float) -> None:
    lines = [f"{'--threshold':>11}  {'false alarms':>18}  {'missed':>18}"]
    for threshold, false_alarms, missed in choices(results, in_use):
        mark = "  (in use)" if threshold == in_use else ""
        lines.append(f"{threshold:11.2f}  {false_alarms:>18}  {missed:>18}{mark}")
    print(*lines, sep="\n", file=sys.stderr)

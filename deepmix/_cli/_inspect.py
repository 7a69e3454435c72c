"""Print each picture's score and verdict. The exit status is 3 if any is defective."""

import json
import sys
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from tqdm import tqdm

from deepmix._cli import _files
from deepmix._cli._evaluation import Result, choices, describe, evaluate, labels_of, with_classes
from deepmix._cli._report import Report, is_report
from deepmix._cli._shell import printable, say
from deepmix._pictures import Picture, read_mask
from deepmix.patches import DefectDetector
from deepmix.patches.internal import notes_of, regions

DEFECTIVE = 3


def main(options: Namespace) -> int:
    detector = _files.load_model(options.model, DefectDetector, "deepmix fit --defects")
    paths = _files.pictures(with_classes(options.images))
    mask = None if options.mask is None else read_mask(options.mask)
    threshold = options.threshold or detector.threshold_
    labels, notes = labels_of(paths), notes_of(detector)
    page = Report(threshold) if options.report else None
    if page:
        options.report.mkdir(parents=True, exist_ok=True)
        index = options.report / "index.html"
        _files.check_outputs([options.model, options.mask, *paths], [index])
        _files.check_unnamed(options, [index], own=is_report(index))
    detector.set_params(n_jobs=1 if len(paths) > 1 else None)  # Whole pictures share cores best.

    if notes.suspect_names:
        say(f"left out of training, as unlike the rest: {', '.join(notes.suspect_names)}")

    def look(path: Any) -> Any:
        picture = Picture.of(path)
        return path, picture, detector.anomaly_map(picture, mask)

    errors: list[str] = []
    results, odd_sizes = [], []
    for path, picture, values in _files.attempts(look, paths, errors, options.quiet, None):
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


def _briefly(odd_sizes: list[str | None]) -> list[str]:
    found = [each for each in odd_sizes if each]
    return found[:1] + [f"So too for {len(found) - 1} more picture(s)."] * (len(found) > 1)


def _tell_choices(results: list[Result], in_use: float) -> None:
    lines = [f"{'--threshold':>11}  {'false alarms':>18}  {'missed':>18}"]
    for threshold, false_alarms, missed in choices(results, in_use):
        mark = "  (in use)" if threshold == in_use else ""
        lines.append(f"{threshold:11.2f}  {false_alarms:>18}  {missed:>18}{mark}")
    print(*lines, sep="\n", file=sys.stderr)

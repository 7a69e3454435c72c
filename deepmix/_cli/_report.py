"""The page that `deepmix inspect --report` writes: one file, with no script and no link."""

import base64
import heapq
import html
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from deepmix._cli._shell import printable
from deepmix._pictures import Picture
from deepmix._targets import replacing
from deepmix.patches.internal import severity, tint

MAX_SHOWN = 300  # pictures. The rest are only listed, so that the page stays small enough to open.
_SIDE = 640  # pixels, at most
_LISTED = 5  # regions of a picture
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1340px; margin: 2em auto; padding: 0 1em;
       color: #1c1c1c; background: #fff }
section { border-top: 1px solid #ddd; padding: .8em 0 }
h2 { font-size: 1em; margin: 0; overflow-wrap: anywhere }
p { margin: .3em 0 }
img { max-width: calc(50% - 4px); margin-right: 4px; vertical-align: top }
b { color: #fff; padding: .1em .5em; border-radius: 3px; margin-right: .5em }
.defective { background: #b3261e; fill: #b3261e } .sound { background: #2b6a8f; fill: #2b6a8f }
svg { width: 100%; max-width: 800px; font-size: 12px } circle { opacity: .55 }
"""


class Report:
    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self.results: list[dict[str, Any]] = []
        self.shown: list[tuple[float, int, str]] = []  # a heap of the worst, with their pictures

    def add(self, result: dict[str, Any], picture: Picture, values: np.ndarray) -> None:
        self.results.append(result)
        if len(self.shown) == MAX_SHOWN:
            if result["score"] <= self.shown[0][0]:
                return
            heapq.heappop(self.shown)
        pair = self._pair(picture, values, result["regions"])
        heapq.heappush(self.shown, (result["score"], len(self.results) - 1, pair))

    def write(self, path: Path, model: str, evaluation: Any, errors: list[str]) -> None:
        results, pairs = self.results, {index: pair for _, index, pair in self.shown}
        order = sorted(range(len(results)), key=lambda index: -results[index]["score"])
        count = sum(result["verdict"] != "sound" for result in results)
        title = f"{count} of {len(results)} pictures are defective"
        notes = [
            f"Model {model}, threshold {self.threshold:.2f}. Worst first. Yellow is near the "
            "threshold, red is past it, and each region past it has a box.",
            *([describe(evaluation, self.threshold)] if evaluation else []),
            *([f"Only the worst {MAX_SHOWN} are shown."] if len(results) > MAX_SHOWN else []),
            *(f"Not inspected: {error}" for error in errors),
        ]
        parts = [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width">',
            f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
            *(f"<p>{_text(note)}</p>" for note in notes),
            self._chart(),
            *(_section(results[index], pairs.get(index, "")) for index in order),
            "</html>\n",
        ]
        with replacing(path) as file:
            file.write("\n".join(parts).encode())

    def _pair(self, picture: Picture, values: np.ndarray, regions: list[Any]) -> str:
        """The picture beside its overlay."""
        scale = min(_SIDE / max(values.shape), 2)
        width, height = (max(round(scale * side), 1) for side in values.shape[::-1])
        plain = Image.fromarray(picture.shown(color=True)).resize((width, height)).convert("RGB")
        small = Image.fromarray(severity(values, self.threshold).astype(np.float32))
        colours = Image.fromarray(tint(np.asarray(small.resize(plain.size, Image.Resampling.BOX))))
        marked = Image.composite(colours.convert("RGB"), plain, colours)
        pen = ImageDraw.Draw(marked)
        for region in regions:
            top, left, bottom, right = (scale * edge for edge in region["box"])
            corners = (
                max(left - 3, 0),
                max(top - 3, 0),
                min(right + 2, width),
                min(bottom + 2, height),
            )
            pen.rectangle(corners, outline="cyan", width=2)
        return _image(plain, "The picture") + _image(marked, "Its scores and regions")

    def _chart(self) -> str:
        """Each score as a dot on a log scale, in a line for each labelled folder."""
        scores = np.log(np.maximum([r["score"] for r in self.results] + [self.threshold], 0.1))
        *places, line = 150 + 620 * (scores - scores.min()) / max(np.ptp(scores), 1e-9)
        names = list(dict.fromkeys(result["label"] for result in self.results))
        bottom = 24 * len(names) + 20
        marks = [
            f'<text y="{24 * i + 34}">{_text(name or "scores")}</text>'
            for i, name in enumerate(names)
        ]
        for result, x in zip(self.results, places, strict=True):
            marks.append(
                f'<circle class="{result["verdict"]}" cx="{x:.0f}" r="5" '
                f'cy="{24 * names.index(result["label"]) + 30}">'
                f"<title>{result['score']:.2f} {_text(result['image'])}</title></circle>"
            )
        return (
            f'<svg viewBox="0 0 800 {bottom}">{"".join(marks)}'
            f'<path d="M{line:.0f} 16V{bottom}" stroke="#000"/>'
            f'<text x="{line:.0f}" y="12" text-anchor="middle">threshold</text></svg>'
        )


def describe(evaluation: dict[str, Any], threshold: float) -> str:
    return (
        "AUROC {auroc:.3f}. At the threshold of {threshold:.2f}: {false_alarms} false alarm(s) in "
        "{n_sound} sound pictures, and {missed} missed of {n_defective} defective ones."
    ).format(threshold=threshold, **evaluation)


def _section(result: dict[str, Any], pair: str) -> str:
    verdict, regions = result["verdict"], result["regions"]
    facts = [f"Score {result['score']:.2f}."]
    if result["label"] and (result["label"] == "good") != (verdict == "sound"):
        facts.append(
            "<strong>Missed.</strong>" if verdict == "sound" else "<strong>False alarm.</strong>"
        )
    for region in regions[:_LISTED]:
        top, left, bottom, right = region["box"]
        facts.append(
            f"Rows {top}&ndash;{bottom - 1}, columns {left}&ndash;{right - 1}: "
            f"{region['area']:,} pixels, peak {region['peak']:.2f}."
        )
    if len(regions) > _LISTED:
        facts.append(f"And {len(regions) - _LISTED} more.")
    heading = f'<h2><b class="{verdict}">{verdict}</b>{_text(result["image"])}</h2>'
    return f"<section>{heading}<p>{' '.join(facts)}</p>{pair}</section>"


def _image(picture: Image.Image, caption: str) -> str:
    picture.save(file := io.BytesIO(), "JPEG", quality=80)
    data = base64.b64encode(file.getvalue()).decode()
    return f'<img alt="{caption}" src="data:image/jpeg;base64,{data}">'


def _text(value: object) -> str:
    return html.escape(printable(value))

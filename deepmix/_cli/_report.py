"""The page that `deepmix inspect --report` writes: one file, with no script and no outside link."""

import base64
import heapq
import html
import io
import os
import re
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from deepmix._cli._evaluation import Result, choices, describe, error_of
from deepmix._cli._shell import printable
from deepmix._pictures import Picture
from deepmix._targets import replacing
from deepmix.patches.internal import Notes, tint

MAX_SHOWN = 300  # pictures. The rest are only listed, so that the page stays small enough to open.
_SIDE = 640  # pixels, at most
_LISTED = 3  # regions of a picture
_OUTWARDS = np.array([-1, -1, 1, 1])  # from left, top, right and bottom
_FILTERS = {"defective": "Defective", "sound": "Sound", "missed": "Missed", "alarm": "False alarms"}
_ERROR_KINDS = {"Missed": "missed", "False alarm": "alarm"}
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1400px; margin: 1em auto; padding: 0 1em;
       color: #1c1c1c; background: #fff }
h1 { margin: 0 } h2 { font-size: 1em; margin: 0 } p, ul { margin: .3em 0 }
h2, p, li { overflow-wrap: anywhere }
aside { background: #fff6dc; border-left: 4px solid #d9a400; padding: .4em .8em; margin: .6em 0 }
figure { display: flex; flex-wrap: wrap; gap: 1em 3em; align-items: center; margin: .8em 0 }
svg { flex: 1 1 500px; max-width: 900px; font-size: 13px }
circle { opacity: .55 } circle:hover { opacity: 1; stroke: #000 }
table { border-collapse: collapse } td, th { padding: .1em .7em; text-align: right }
.used { background: #eee; font-weight: bold }
input { margin: 0 .3em 0 0 } label { margin-right: 1.4em; white-space: nowrap }
main { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(320px, 100%), 1fr));
       gap: .7em; margin-top: .7em }
main > div { border: 1px solid #ddd; border-radius: 4px; padding: .5em; font-size: 13px }
main > div:target { grid-column: 1 / -1; display: block !important; outline: 3px solid #1c1c1c }
img { width: calc(50% - 3px); max-height: 240px; margin-right: 3px; vertical-align: top;
      object-fit: contain }
:target img { max-height: 80vh }
b { color: #fff; padding: .1em .5em; border-radius: 3px; margin-right: .5em }
b.defective, circle.defective { background: #b3261e; fill: #b3261e }
b.sound, circle.sound { background: #2b6a8f; fill: #2b6a8f }
""" + "".join(f"#{kind}:checked ~ main > :not(.{kind}) {{ display: none }}\n" for kind in _FILTERS)
_LEGEND = (
    "The worst pictures come first; click one, or its dot, to enlarge it. Red is past the "
    "threshold, and has a box. Yellow is near it. In a picture that passes, blue shows its "
    "strangest parts, and a ring the worst place."
)


def is_report(path: Path) -> bool:
    title = rb"<title>\d+ of \d+ pictures are defective</title>"
    return path.is_file() and bool(re.search(title, path.read_bytes()))


class Report:
    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self.results: list[Result] = []
        # A heap of those that matter most, with their pictures: errors, and then high scores.
        self.shown: list[tuple[tuple[bool, float], int, str]] = []

    def add(self, result: Result, picture: Picture, values: np.ndarray) -> None:
        self.results.append(result)
        priority = error_of(result) is not None, result["score"]
        if len(self.shown) == MAX_SHOWN:
            if priority <= self.shown[0][0]:
                return
            heapq.heappop(self.shown)
        pair = self._pair(picture, values, result["regions"])
        heapq.heappush(self.shown, (priority, len(self.results) - 1, pair))

    def write(
        self, path: Path, model: str, notes: Notes, evaluation: Any, troubles: list[str]
    ) -> None:
        """``troubles`` are the errors and the warnings of this inspection."""
        results, pairs = self.results, {index: pair for _, index, pair in self.shown}
        order = sorted(range(len(results)), key=lambda index: -results[index]["score"])
        count = sum(result["verdict"] != "sound" for result in results)
        title = f"{count} of {len(results)} pictures are defective"
        date = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")
        folder = _shared_folder([result["image"] for result in results])
        facts = [
            f"Inspected on {date}, with the model {model} and a threshold of {self.threshold:.2f}.",
            *([f"The pictures are in {folder}"] if folder else []),
            *([describe(evaluation, self.threshold)] if evaluation else []),
            *([f"Only {MAX_SHOWN} are shown as pictures."] if len(results) > MAX_SHOWN else []),
        ]
        parts = [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width">',
            f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
            *(f"<p>{_text(fact)}</p>" for fact in facts),
            _aside("Warnings from this inspection", troubles),
            _aside("Warnings from training", notes.warnings),
            f"<figure>{self._chart()}{self._table() if evaluation else ''}</figure>",
            f"<p>{_LEGEND}</p>",
            self._filters(),
            "<main>",
            *(_card(index, results[index], pairs.get(index, ""), folder) for index in order),
            "</main></html>\n",
        ]
        with replacing(path) as file:
            file.write("\n".join(parts).encode())

    def _pair(self, picture: Picture, values: np.ndarray, regions: list[Any]) -> str:
        """The picture beside its overlay."""
        scale = min(_SIDE / max(values.shape), 2)
        width, height = (max(round(scale * side), 1) for side in values.shape[::-1])
        plain = Image.fromarray(picture.shown(color=True)).resize((width, height)).convert("RGB")
        colours = Image.fromarray(tint(values, self.threshold)).resize(plain.size)
        marked = Image.composite(colours.convert("RGB"), plain, colours)
        pen, thickness = ImageDraw.Draw(marked), max(max(width, height) // 160, 2)
        for region in regions:
            box = scale * np.array(region["box"])[[1, 0, 3, 2]] + 2 * thickness * _OUTWARDS
            corners = box.clip(0, [width - 1, height - 1] * 2).tolist()
            pen.rectangle(corners, outline="cyan", width=thickness)
        if not regions:
            row, column = divmod(int(values.argmax()), values.shape[1])
            pen.circle((scale * column, scale * row), 8 * thickness, None, "cyan", thickness)
        return _image(plain, "The picture") + _image(marked, "Its scores and regions")

    def _chart(self) -> str:
        """Each score as a dot on a log scale, in a line for each labelled folder."""
        scores = [max(result["score"], 0.1) for result in self.results]
        low, high = min([*scores, self.threshold]) / 1.1, max([*scores, self.threshold]) * 1.1

        def across(score: float) -> str:
            return f"{130 + 650 * np.log(score / low) / np.log(high / low):.0f}"

        names = list(dict.fromkeys(result["label"] for result in self.results))
        bottom = 40 * len(names) + 22
        marks = [
            f'<text y="{40 * i + 46}">{_text((name or "all pictures")[:18])}</text>'
            for i, name in enumerate(names)
        ]
        for tick in _ticks(low, high):
            marks.append(
                f'<path d="M{across(tick)} 20V{bottom + 4}" stroke="#ddd"/>'
                f'<text x="{across(tick)}" y="{bottom + 18}" text-anchor="middle">{tick:g}</text>'
            )
        for index, (result, score) in enumerate(zip(self.results, scores, strict=True)):
            down = 40 * names.index(result["label"]) + 30 + 7 * index % 24  # so that few overlap
            marks.append(
                f'<a href="#p{index}"><circle class="{result["verdict"]}" cx="{across(score)}" '
                f'cy="{down}" r="5"><title>{result["score"]:.2f} {_text(result["image"])}</title>'
                "</circle></a>"
            )
        line = across(self.threshold)
        return (
            f'<svg viewBox="0 0 830 {bottom + 24}">{"".join(marks)}'
            f'<text y="{bottom + 18}">score (log scale)</text>'
            f'<path d="M{line} 16V{bottom}" stroke="#000"/>'
            f'<text x="{line}" y="12" text-anchor="middle">threshold {self.threshold:.2f}</text>'
            "</svg>"
        )

    def _table(self) -> str:
        rows = ["<tr><th>Threshold<th>False alarms<th>Missed"]
        for threshold, false_alarms, missed in choices(self.results, self.threshold):
            mark = ' class="used"' if threshold == self.threshold else ""
            rows.append(f"<tr{mark}><td>{threshold:.2f}<td>{false_alarms}<td>{missed}")
        return f"<table>{''.join(rows)}</table>"

    def _filters(self) -> str:
        counts = Counter(kind for result in self.results for kind in _kinds(result))
        counts["all"] = len(self.results)
        return "".join(
            f'<input type="radio" name="show" id="{kind}"{" checked" * (kind == "all")}>'
            f'<label for="{kind}">{name} ({counts[kind]})</label>'
            for kind, name in ({"all": "All"} | _FILTERS).items()
            if counts[kind] or kind == "all"
        )


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers along a log scale, as finely spaced as a dozen allow."""
    decades = 10.0 ** np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)))
    for steps in (np.arange(1, 10, 0.1), np.arange(1, 10, 0.5), range(1, 10), (1, 2, 5), (1,)):
        ticks = [tick for tick in np.outer(decades, steps).ravel() if low <= tick <= high]
        if len(ticks) <= 12:
            break
    return ticks


def _kinds(result: Result) -> list[str]:
    """The filters that show a picture."""
    error = error_of(result)
    return [result["verdict"], *([_ERROR_KINDS[error]] if error else [])]


def _aside(title: str, lines: list[str]) -> str:
    items = "".join(f"<li>{_text(line)}" for line in lines)
    return f"<aside><h2>{title}</h2><ul>{items}</ul></aside>" if lines else ""


def _shared_folder(paths: list[str]) -> str:
    """The start of every path, up to a separator."""
    start = os.path.commonprefix(paths)
    return start[: start.rfind(os.sep) + 1]


def _card(index: int, result: Result, pair: str, folder: str) -> str:
    verdict, regions = result["verdict"], result["regions"]
    facts = [f"Score {result['score']:.2f}."]
    if error := error_of(result):
        facts.append(f"<strong>{error}.</strong>")
    for region in regions[:_LISTED]:
        top, left, bottom, right = region["box"]
        facts.append(
            f"Rows {top}&ndash;{bottom - 1}, columns {left}&ndash;{right - 1}: "
            f"{region['area']:,} pixels, peak {region['peak']:.2f}."
        )
    if len(regions) > _LISTED:
        facts.append(f"And {len(regions) - _LISTED} more.")
    name = _text(result["image"].removeprefix(folder))
    heading = f'<h2><b class="{verdict}">{verdict}</b>{name}</h2>'
    return (
        f'<div id="p{index}" class="{" ".join(_kinds(result))}"><section>{heading}'
        f'<a href="#p{index}">{pair}</a><p>{" ".join(facts)}</p></section></div>'
    )


def _image(picture: Image.Image, caption: str) -> str:
    picture.save(file := io.BytesIO(), "JPEG", quality=80)
    data = base64.b64encode(file.getvalue()).decode()
    return f'<img alt="{caption}" src="data:image/jpeg;base64,{data}">'


def _text(value: object) -> str:
    return html.escape(printable(value))

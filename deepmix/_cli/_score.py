"""Print the mean log-density of each image's patches, or its novelty too, and draw maps."""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from deepmix._cli import _files
from deepmix._cli._shell import printable, say
from deepmix._pictures import Picture
from deepmix._targets import replacing
from deepmix.patches import PatchDensity
from deepmix.patches.internal import novelty_of

_COLOUR_RANGE = 12.0  # One scale for all maps, on which an ordinary image is dark.


def main(options: Namespace) -> int:
    model = _files.load_model(options.model, PatchDensity, "deepmix fit")
    model.set_params(verbose=int(not options.quiet))
    if novel := options.novelty:
        novelty_of(model)  # An old model is refused before any work.
    kind = "novelty" if novel else "anomaly"
    paths, maps = _files.pictures(options.images), []
    if options.maps:
        from deepmix.plot.internal import beside  # Without matplotlib, it says what to install.

        maps = _files.files_for(paths, options.maps, f".{kind}")
        options.maps.mkdir(parents=True, exist_ok=True)
        _files.check_outputs([options.model, *paths], maps)
        _files.check_unnamed(options, maps, own=True)
    if options.stride and (novel or not maps):
        say("warning: --stride does nothing without --maps, or with --novelty")

    def score(index: int) -> dict[str, Any]:
        picture = Picture.of(paths[index]).check_size(model.patch_size)
        result = {"image": str(paths[index]), "nats": model.score(picture)}
        if novel:
            result["novelty"] = float(model.novelty_score(picture)[0])
        return result | draw(picture, index) if maps else result

    def draw(picture: Picture, index: int) -> dict[str, Any]:
        stride = 1 if novel else options.stride or 1
        values = model.novelty_map(picture) if novel else model.anomaly_map(picture, stride)
        title = printable(Path(paths[index]).name)
        layout = {"patch_size": model.patch_size, "stride": stride}
        figure = beside(values, picture, title, label=kind, vmin=0, vmax=_COLOUR_RANGE, **layout)
        with replacing(maps[index]) as file:
            figure.savefig(file, format="png")
        row, column = (int(i) * stride for i in divmod(values.argmax(), values.shape[1]))
        peak = {"peak": float(values.max()), "peak_row": row, "peak_column": column}
        return {"map": str(maps[index])} | peak

    results = []
    for result in _files.attempts(score, range(len(paths)), [], options.quiet):
        results.append(result)
        if not options.json:
            numbers = [f"{result[key]:.2f}" for key in ("nats", "novelty", "peak") if key in result]
            tqdm.write("\t".join([*numbers, printable(result["image"])]), sys.stdout)
    if options.json:
        print(json.dumps(results, indent=2))
    return int(len(results) < len(paths))

"""Print the mean log-density of each image's patches, or its novelty too, and draw maps."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from deepmix._cli._shell import (
    add_overwrite,
    check_outputs,
    check_unnamed,
    files_for,
    load_model,
    pictures,
    printable,
    report,
    say,
    whole,
)
from deepmix._targets import replacing

_COLOUR_RANGE = 12.0  # One scale for all maps, on which an ordinary image is dark.


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL.npz", help="a model from `deepmix fit`")
    add("images", nargs="+", metavar="IMAGES", help="picture files, or folders of them")
    add("--json", action="store_true", help="print one JSON list instead of lines")
    add("--novelty", action="store_true", help="add how unlike the training images each one is")
    add("--maps", type=Path, metavar="DIR", help="write anomaly maps, or novelty maps, here")
    add(
        "--stride",
        type=whole(1),
        metavar="N",
        help="pixels between the patches of anomaly maps (default: 1)",
    )
    add_overwrite(parser)


def main(options: Namespace) -> int:
    from deepmix._pictures import Picture
    from deepmix.patches import PatchDensity
    from deepmix.patches.internal import novelty_of

    model = load_model(options.model, PatchDensity, "deepmix fit")
    model.set_params(verbose=int(not options.quiet))
    if options.novelty:
        novelty_of(model)  # An old model is refused before any work.
    kind = "novelty" if options.novelty else "anomaly"
    paths, maps = pictures(options.images), []
    if options.maps:
        import deepmix.plot  # noqa: F401  (it says what to install)

        maps = files_for(paths, options.maps, f".{kind}")
        options.maps.mkdir(parents=True, exist_ok=True)
        check_outputs([options.model, *paths], maps)
        check_unnamed(options, maps, own=True)
    if options.stride and (options.novelty or not maps):
        say("warning: --stride does nothing without --maps, or with --novelty")
    results = []
    for index, path in enumerate(tqdm(paths, unit="image", delay=1.0, disable=options.quiet)):
        try:
            picture = Picture.of(path).check_size(model.patch_size)
        except (ValueError, OSError) as error:
            report(error)
            continue
        result = {"image": str(path), "nats": model.score(picture)}
        if options.novelty:
            result["novelty"] = float(model.novelty_score(picture)[0])
        if maps:
            result |= _draw(model, picture, kind, options.stride or 1, Path(path).name, maps[index])
        results.append(result)
        if not options.json:
            numbers = [f"{result[key]:.2f}" for key in ("nats", "novelty", "peak") if key in result]
            tqdm.write("\t".join([*numbers, printable(path)]), sys.stdout)
    if options.json:
        print(json.dumps(results, indent=2))
    return int(len(results) < len(paths))


def _draw(
    model: Any, picture: Any, kind: str, stride: int, name: str, path: Path
) -> dict[str, Any]:
    from deepmix.plot.internal import beside

    if kind == "novelty":
        values, stride = model.novelty_map(picture), 1
    else:
        values = model.anomaly_map(picture, stride)
    layout = {"patch_size": model.patch_size, "stride": stride}
    colours = {"label": kind, "vmin": 0, "vmax": _COLOUR_RANGE}
    with replacing(path) as file:
        beside(values, picture, printable(name), **colours, **layout).savefig(file, format="png")
    row, column = (int(i) * stride for i in divmod(values.argmax(), values.shape[1]))
    return {"map": str(path), "peak": float(values.max()), "peak_row": row, "peak_column": column}

"""Print the mean log-density of each image's patches, and draw anomaly maps."""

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
    add("--maps", type=Path, metavar="DIR", help="write each image's anomaly map to this folder")
    add(
        "--stride",
        type=whole(1),
        metavar="N",
        help="pixels between the patches of --maps (default: 1)",
    )
    add_overwrite(parser)


def main(options: Namespace) -> int:
    from deepmix._pictures import Picture
    from deepmix.patches import PatchDensity

    model = load_model(options.model, PatchDensity, "deepmix fit")
    model.set_params(verbose=int(not options.quiet))
    paths, maps = pictures(options.images), []
    if options.maps:
        import deepmix.plot  # noqa: F401  (it says what to install)

        maps = files_for(paths, options.maps, ".anomaly")
        options.maps.mkdir(parents=True, exist_ok=True)
        check_outputs([options.model, *paths], maps)
        check_unnamed(options, maps, own=True)
    elif options.stride:
        say("warning: --stride does nothing without --maps; a score is of 20,000 random patches")
    results = []
    for index, path in enumerate(tqdm(paths, unit="image", delay=1.0, disable=options.quiet)):
        try:
            picture = Picture.of(path).check_size(model.patch_size)
        except (ValueError, OSError) as error:
            with tqdm.external_write_mode(sys.stderr):
                report(error)
            continue
        result = {"image": str(path), "nats": model.score(picture)}
        if maps:
            result |= _draw(model, picture, options.stride or 1, Path(path).name, maps[index])
        results.append(result)
        if not options.json:
            peak = f"\t{result['peak']:.2f}" if maps else ""
            tqdm.write(f"{result['nats']:.2f}{peak}\t{printable(path)}", sys.stdout)
    if options.json:
        print(json.dumps(results, indent=2))
    return int(len(results) < len(paths))


def _draw(model: Any, picture: Any, stride: int, name: str, path: Path) -> dict[str, Any]:
    from deepmix.plot.internal import beside

    values = model.anomaly_map(picture, stride)
    layout = {"patch_size": model.patch_size, "stride": stride}
    colours = {"label": "anomaly", "vmin": 0, "vmax": _COLOUR_RANGE}
    with replacing(path) as file:
        beside(values, picture, printable(name), **colours, **layout).savefig(file, format="png")
    row, column = (int(i) * stride for i in divmod(values.argmax(), values.shape[1]))
    return {"map": str(path), "peak": float(values.max()), "peak_row": row, "peak_column": column}

"""Print the mean log-density of each image's patches, and draw anomaly maps."""

import json
import sys
from argparse import ArgumentParser, Namespace
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from deepmix._cli._shell import protect, report, whole
from deepmix._saving import load
from deepmix._saving._archive import check_target
from deepmix.patches._density import PatchDensity
from deepmix.patches._images import grey_levels, list_images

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
        default=1,
        metavar="N",
        help="pixels between the patches of a map (default: 1)",
    )


def main(options: Namespace) -> int:
    model = load(options.model)
    if not isinstance(model, PatchDensity):
        raise ValueError(
            f"{options.model} holds a {type(model).__name__}, which scores rows, not images. Give "
            "a model from `deepmix fit`, or a saved PatchDensity."
        )
    model.set_params(verbose=int(not options.quiet))
    paths = list_images(options.images)
    maps = _prepare_maps(options.maps, paths, options.model) if options.maps else []
    results = []
    for index, path in enumerate(tqdm(paths, unit="image", delay=1.0, disable=options.quiet)):
        try:
            levels = grey_levels(path, model.patch_size)
        except (ValueError, OSError) as error:
            with tqdm.external_write_mode(sys.stderr):
                report(error)
            continue
        result = {"image": str(path), "nats": model.score(levels)}
        if maps:
            result |= _draw(model, levels, options.stride, Path(path).name, maps[index])
        results.append(result)
        if not options.json:
            peak = f"\t{result['peak']:.2f}" if maps else ""
            tqdm.write(f"{result['nats']:.2f}{peak}\t{path}", sys.stdout)
    if options.json:
        print(json.dumps(results, indent=2))
    return int(len(results) < len(paths))


def _prepare_maps(folder: Path, paths: list[Any], model: str) -> list[Path]:
    """A file of its own for each image's map, checked before any work."""
    import deepmix.plot  # noqa: F401  (it says what to install)

    maps: dict[str, Path] = {}
    for stem in (Path(path).stem for path in paths):
        names = chain([stem], (f"{stem}-{n}" for n in count(2)))
        name = next(name for name in names if name.casefold() not in maps)
        maps[name.casefold()] = folder / f"{name}.anomaly.png"
    protect([model, *paths], maps.values())
    folder.mkdir(parents=True, exist_ok=True)
    for path in maps.values():
        check_target(path)
    return list(maps.values())


def _draw(
    model: PatchDensity, levels: np.ndarray, stride: int, title: str, path: Path
) -> dict[str, Any]:
    from deepmix.plot._images import beside

    values = model.anomaly_map(levels, stride)
    layout = {"patch_size": model.patch_size, "stride": stride}
    figure = beside(values, levels, title, label="anomaly", vmin=0, vmax=_COLOUR_RANGE, **layout)
    figure.savefig(path)
    row, column = (int(i) * stride for i in np.unravel_index(values.argmax(), values.shape))
    return {"map": str(path), "peak": float(values.max()), "peak_row": row, "peak_column": column}

"""Fit a density to the patches of images, or a defect detector to sound ones, and save it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from deepmix._cli._shell import (
    INTERRUPTED,
    add_mask,
    add_seed,
    check_outputs,
    on_ctrl_c,
    pictures,
    positive,
    printable,
    say,
    whole,
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGES", help="picture files, or folders of them")
    add("-o", "--output", type=Path, required=True, metavar="MODEL.npz", help="the file to write")
    add(
        "--layers",
        type=lambda text: tuple(map(whole(1), text.split(","))),
        metavar="N,N,...",
        help="nodes in each layer, such as 32,4 (default: a size that suits the time)",
    )
    add(
        "--seconds",
        type=positive,
        help="time to train for (default: 60; with --defects, what it needs)",
    )
    add(
        "--patch-size",
        type=whole(2, 32),
        metavar="N",
        help="the side of a patch, in pixels (default: 8)",
    )
    add("--color", action="store_true", help="model the colours of patches, not just their grey")
    add("--defects", action="store_true", help="fit a detector for `deepmix inspect` instead")
    add(
        "--false-alarm-rate",
        type=positive,
        metavar="R",
        help="the share of sound pictures that a detector may call defective (default: 0.01)",
    )
    add_mask(parser)
    add_seed(parser)


def main(options: Namespace) -> int:
    others = ("layers", "patch_size", "color") if options.defects else ("false_alarm_rate", "mask")
    for name in others:
        if getattr(options, name):
            need = "does not apply to" if options.defects else "needs"
            raise ValueError(f"--{name.replace('_', '-')} {need} --defects. Leave it out.")
    paths = pictures(options.images)
    check_outputs([*paths, options.mask], [options.output], ".npz")
    return (_fit_detector if options.defects else _fit_density)(options, paths)


def _fit_detector(options: Namespace, paths: list[Any]) -> int:
    from deepmix import save
    from deepmix.patches import DefectDetector

    detector = DefectDetector(
        max_time=options.seconds, random_state=options.seed, verbose=int(not options.quiet)
    )
    if options.false_alarm_rate:
        detector.set_params(false_alarm_rate=options.false_alarm_rate)
    save(detector.fit(paths, mask=options.mask).set_params(verbose=0), options.output)
    print(
        f"Saved {printable(options.output)}: threshold {detector.threshold_:.2f} for "
        f"{100 * detector.false_alarm_rate:g}% false alarms, fitted to {len(paths)} image(s)"
    )
    return 0


def _fit_density(options: Namespace, paths: list[Any]) -> int:
    from deepmix import save
    from deepmix.patches import PatchDensity
    from deepmix.patches.internal import Geometry, fit_until, patch_model

    output, geometry = options.output, Geometry.of(options.patch_size or 8, options.color)
    model = PatchDensity(
        patch_model(options.layers, geometry) if options.layers else None,
        patch_size=geometry.size,
        color=geometry.color,
        max_time=options.seconds or 60.0,
        random_state=options.seed,
        verbose=int(not options.quiet),
    )
    interrupt = _Interrupt()
    with on_ctrl_c(interrupt.press):
        fit_until(model, paths, interrupt.stop)
        save(model.set_params(verbose=0), output)
    sizes = ",".join(map(str, model.estimator_.weights_.shape))
    early = ", stopped early" if interrupt.asked else ""
    print(f"Saved {printable(output)}: layers {sizes}, fitted to {len(paths)} image(s){early}")
    return INTERRUPTED if interrupt.asked else 0


class _Interrupt:
    """Once there is a model to save, the first Ctrl-C only asks training to stop."""

    def __init__(self) -> None:
        self.asked = self._has_model = False

    def stop(self) -> bool:
        """Called after each complete step."""
        if self.asked:
            say("saving the last complete model; Ctrl-C again gives it up")
        self._has_model = True
        return self.asked

    def press(self) -> None:
        again, self.asked = self.asked, True
        if again or not self._has_model:
            raise KeyboardInterrupt

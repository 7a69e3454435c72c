"""Fit a density to the patches of images, or a defect detector to sound ones, and save it."""

from argparse import Namespace
from typing import Any

from deepmix import save
from deepmix._cli._files import check_outputs, pictures
from deepmix._cli._shell import INTERRUPTED, printable
from deepmix.patches import DefectDetector, PatchDensity
from deepmix.patches.internal import Geometry, fit_until, patch_model


def main(options: Namespace) -> int:
    others = ("layers", "patch_size", "color") if options.defects else ("false_alarm_rate", "mask")
    for name in others:
        if getattr(options, name):
            need = "does not apply to" if options.defects else "needs"
            raise ValueError(f"--{name.replace('_', '-')} {need} --defects. Leave it out.")
    paths = pictures(options.images)
    check_outputs([*paths, options.mask], [options.output], ".npz")
    model, summary = (_fit_detector if options.defects else _fit_density)(options, paths)
    save(model.set_params(verbose=0), options.output)
    early = ", stopped early" * options.interrupt.asked
    print(f"Saved {printable(options.output)}: {summary}, fitted to {len(paths)} image(s){early}")
    return INTERRUPTED if early else 0


def _fit_detector(options: Namespace, paths: list[Any]) -> tuple[Any, str]:
    model = DefectDetector(
        max_time=options.seconds, random_state=options.seed, verbose=int(not options.quiet)
    )
    rate = options.false_alarm_rate or model.false_alarm_rate
    model.set_params(false_alarm_rate=rate).fit(paths, mask=options.mask)
    return model, f"threshold {model.threshold_:.2f} for {100 * rate:g}% false alarms"


def _fit_density(options: Namespace, paths: list[Any]) -> tuple[Any, str]:
    geometry = Geometry(options.patch_size or 8, options.color)
    model = PatchDensity(
        patch_model(options.layers, geometry) if options.layers else None,
        patch_size=geometry.size,
        color=geometry.color,
        max_time=options.seconds or 60.0,
        random_state=options.seed,
        verbose=int(not options.quiet),
    )
    fit_until(model, paths, options.interrupt.stop)
    return model, "layers " + ",".join(map(str, model.estimator_.weights_.shape))

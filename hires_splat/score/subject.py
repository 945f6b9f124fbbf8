"""Opening a splat file or a run, with the photos that it is scored on."""

import sys
from dataclasses import dataclass, replace
from typing import Any

import torch

from hires_splat.score.options import ScoreOptions
from splat_core.capture.digests import among
from splat_core.capture.frame import Frame
from splat_core.drawing.shown import ShownScene
from splat_core.errors import UserError
from splat_core.host.capture import Capture, default_parser, load_capture
from splat_core.host.datamanager import SplatDataManagerConfig
from splat_core.host.placing import placed
from splat_core.host.run_capture import at_factor, capture_of
from splat_core.photometric.ssim import WINDOW
from splat_core.stored.look import Look
from splat_core.stored.run import Run
from splat_core.stored.scene import StoredScene, open_scene


@dataclass(frozen=True)
class Subject:
    scene: ShownScene
    held_out: list[Frame]
    """In the scene's frame, at the size to score at."""
    notes: tuple[str, ...]


def open_subject(options: ScoreOptions, device: torch.device) -> Subject:
    scene = open_scene(options.scene)
    if scene.run:
        capture, notes = _capture_of_run(scene.run, options), []
    else:
        scene, capture = _placed_file(scene, options, device)
        notes = list(scene.notes)
    sources = scene.sources | capture.record.all_sources() if scene.run else scene.sources  # Format 1 has none.
    seen = {frame.name for frame in among(sources, capture.held_out, capture.record.placement)}
    if not (held_out := [frame for frame in capture.held_out if frame.name not in seen]):
        raise UserError(
            f"{options.scene} holds no photo out: it was made from all {len(seen)} that it would be scored on. Score a "
            "run of ns-train, or its export; or make the scene from a capture that lacks those photos."
        )
    if seen:
        notes.append(f"{len(seen)} photos are left out, since the scene was made from them.")
    if not sources:
        notes.append(f"The scores hold only if it was not made from the {len(held_out)} photos below.")
    antialiased, background = options.antialiased or scene.look.antialiased, options.background or scene.look.background
    scene = replace(scene, look=Look(antialiased, background))
    return Subject(scene.shown(device), held_out, (*capture.notes, *notes))


def _check_held_out(frames: list[Frame], options: ScoreOptions) -> None:
    if not frames:
        raise UserError(f"{options.capture} has no held-out photo to score {options.scene} on.")
    limit = SplatDataManagerConfig.max_megapixels
    for frame in frames:
        if frame.size[0] * frame.size[1] > limit * 1e6:
            raise UserError(f"{frame.path} is over the limit of {limit:g} megapixels. Give a --downscale-factor.")
        if min(frame.size) < len(WINDOW):
            raise UserError(f"{frame.path} would be scored at under {len(WINDOW)} px, the size of SSIM's window.")


def _placed_file(scene: StoredScene, options: ScoreOptions, device: torch.device) -> tuple[StoredScene, Capture]:
    parser: Any = replace(default_parser(options.capture), eval_interval=options.eval_interval)
    parser.downscale_factor = options.downscale_factor
    capture = load_capture(parser, sys.maxsize, options.exif)
    _check_held_out(capture.held_out, options)
    way_out = "If it is of this capture, give its run's dataparser_transforms.json as --transform, or a --frame."
    return placed(scene, capture, parser, options.exif, way_out, device, options.frame, options.transform), capture


def _capture_of_run(run: Run, options: ScoreOptions) -> Capture:
    """With the run's own split and cameras."""
    capture = capture_of(run, options.capture)
    has_originals = any(frame.original.exists() for frame in capture.held_out)
    factor = options.downscale_factor or (1 if has_originals else capture.record.factor)
    capture = at_factor(capture, run, options.capture, factor)
    _check_held_out(capture.held_out, options)
    return capture

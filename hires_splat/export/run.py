"""Opening a scene, pruning it, and writing each output by its extension."""

import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch.nn.functional import normalize, pad

from hires_splat.export.opening import at_a_photo, from_outside
from hires_splat.export.options import Axis, ExportOptions
from hires_splat.export.page import encode_page
from hires_splat.export.pruning import pruned
from splat_core.capture.viewpoints import up_of
from splat_core.device.choice import announced_device
from splat_core.device.memory import on_cpu_if_need_be
from splat_core.errors import UserError, writing
from splat_core.files.atomic import atomic_write
from splat_core.files.outputs import Outputs, head_of
from splat_core.gaussians import Gaussians
from splat_core.geometry.transform import transform_gaussians
from splat_core.ply import write_ply
from splat_core.render.records import MAX_SH_DEGREE
from splat_core.spz.writing import GZIP_STAMP, encode_spz
from splat_core.stored.header import (
    EXPORT_MARK,
    PLY_START,
    axis_vector,
    look_comments,
    photo_comments,
    way_back_comment,
)
from splat_core.stored.opening import Opening
from splat_core.stored.scene import StoredScene, open_scene

_OUTPUTS = Outputs(
    "--output",
    "an earlier export",
    {
        ".ply": PLY_START + EXPORT_MARK.encode(),
        ".spz": rb"\x1f\x8b\x08[\x00\x10]" + re.escape(GZIP_STAMP.to_bytes(4, "little")),
        ".html": rb'<!doctype html>\n.*\n<meta name="generator" content="' + EXPORT_MARK.encode(),
    },
)
_ON_A_MAP = 300
"""In the upright scene's units. A capture whose origin is further off would tell where on Earth it was taken."""


def export(options: ExportOptions) -> None:
    _export(options, [options.output])
    print(f"Wrote {options.output} ({options.output.stat().st_size / 1e6:.2f} MB).")


def export_scene(
    scene: Path, outputs: Sequence[Path], title: str | None = None, device: torch.device | None = None
) -> None:
    """With the default options. The scene is opened and pruned once."""
    if outputs:
        _export(ExportOptions(scene, outputs[0], title), outputs, device)


def _export(options: ExportOptions, outputs: Sequence[Path], device: torch.device | None = None) -> None:
    for path in filter(None, (options.scene, options.capture)):
        if not path.exists():
            raise UserError(f"{path} does not exist.")
    for path in outputs:
        _OUTPUTS.check(path, [options.scene], options.overwrite)
    source = open_scene(options.scene)
    if options.capture:
        source = _with_cameras(source, options.capture, outputs)
    for note in source.notes:
        print(note)
    gaussians = _without_blank_harmonics(source.gaussians)
    if not (has_rotation := gaussians.quats.norm(dim=1) > 0).all():
        gaussians = gaussians[has_rotation]
    if options.prune:
        prune = functools.partial(pruned, gaussians, list(source.cameras.values()), source.look.antialiased)
        device = device or (announced_device() if source.cameras else torch.device("cpu"))
        gaussians = on_cpu_if_need_be(prune, device, "the pruning")
    if not len(gaussians):
        raise UserError(f"{options.scene} has no Gaussian that shows.")
    print(f"Keeping {len(gaussians):,} of {len(source.gaussians):,} Gaussians.")
    background = "white" if source.look.background == "white" else "black"
    source = replace(source, gaussians=gaussians, look=replace(source.look, background=background))
    _write(source, _opening(source, options.up), outputs, options.title or source.name)


def _with_cameras(source: StoredScene, folder: Path, outputs: Sequence[Path]) -> StoredScene:
    if source.cameras:
        raise UserError(f"--capture is for scenes without cameras. The run {source.path} holds its own.")
    # Reading a capture needs all of nerfstudio, which takes longer to import than a run takes to export.
    from splat_core.host.capture import default_parser, load_capture
    from splat_core.host.placing import placed

    parser = default_parser(folder)
    capture = load_capture(parser)
    for path in outputs:
        _OUTPUTS.check(path, [capture.points_file], overwrite=True)
    way_out = "Give the capture that it was made from, or no --capture."
    source = placed(source, capture, parser, "auto", way_out, torch.device("cpu"))
    return replace(source, notes=(*capture.notes, *source.notes))


def _without_blank_harmonics(gaussians: Gaussians) -> Gaussians:
    """A PLY file may be padded, as ours are."""
    degree = gaussians.sh_degree or 0
    while degree and not gaussians.colors[:, degree**2 : (degree + 1) ** 2].any():
        degree -= 1
    return replace(gaussians, colors=gaussians.colors[:, : (degree + 1) ** 2])


def _opening(source: StoredScene, axis: Axis | None) -> Opening:
    up = normalize(source.way_back[:3, :3].T @ axis_vector(axis), dim=0) if axis else source.up
    if views := list(source.cameras.values()):
        return at_a_photo(source.gaussians, views, up_of(views) if up is None else up)
    if source.opening and not axis:
        return source.opening
    print("The scene has no cameras. With --capture, it is pruned to what the photos see and opens at one of them.")
    if up is None:
        usual = "y" if source.path.suffix.lower() == ".spz" else "minus-y"
        print(f"Up is taken to be {usual}. If the scene lies on its side or its head, give --up.")
        up = axis_vector(usual)
    return from_outside(source.gaussians, up)


def _write(source: StoredScene, opening: Opening, outputs: Sequence[Path], title: str) -> None:
    upright = opening.to_upright()

    @functools.cache
    def spz() -> bytes:
        comments = look_comments(source.look, opening.moved(upright)) + photo_comments(source.sources)
        way_back = source.way_back @ upright.inverse()
        if way_back.inverse()[:3, 3].norm() < _ON_A_MAP:
            comments.append(way_back_comment(way_back))
        return encode_spz(transform_gaussians(source.gaussians, upright), source.look.antialiased, comments)

    def page() -> bytes:
        return encode_page(spz(), opening.moved(upright), title, source.look)

    for path in outputs:
        with writing(path):
            if (suffix := path.suffix.lower()) == ".ply":
                _write_ply(path, source, opening)
            else:
                with atomic_write(path) as file:
                    file.write(spz() if suffix == ".spz" else page())


def _write_ply(path: Path, source: StoredScene, opening: Opening) -> None:
    """INRIA's viewer reads no property's name. It takes rows of the degree in its model folder, by default 3."""
    gaussians = transform_gaussians(source.gaussians, source.way_back)
    colors = pad(gaussians.colors, (0, 0, 0, (MAX_SH_DEGREE + 1) ** 2 - gaussians.colors.shape[1]))
    comments = look_comments(source.look, opening.moved(source.way_back)) + photo_comments(source.sources)
    write_ply(path, replace(gaussians, colors=colors), comments)
    if b"property double" in head_of(path):
        print(f"{path.name} is far from the origin, so its centres are doubles. Many viewers cannot read that.")

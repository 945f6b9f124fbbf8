"""Opening a run or a PLY file, with whatever is known of its cameras. Nothing in either is executed."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
import yaml
from jaxtyping import Float
from torch import Tensor

from hires_splat.export.look import Look
from hires_splat.export.marks import MARK, head_of
from hires_splat.export.opening import Opening, Similarity, Vector
from hires_splat.export.options import Axis
from splat_core.capture.frame import Frame
from splat_core.capture.lens import Lens, pinhole_zoom
from splat_core.errors import UserError
from splat_core.gaussians import Gaussians
from splat_core.host.record import CaptureRecord
from splat_core.ply import read_ply
from splat_core.view import View
from splatsure_ns.training.saved_runs import newest_state, scene_of

_USUAL_PIXELS = 2**19  # For a scene that does not say what size it was trained at.
_MOST_PIXELS = 2**24
_TRANSFORM = "dataparser_transforms.json"


@dataclass(frozen=True)
class Source:
    gaussians: Gaussians
    name: str
    way_back: Similarity = field(default_factory=lambda: torch.eye(4, dtype=torch.double))
    """From the frame of the Gaussians, and of all below, to the capture's own."""
    views: tuple[View, ...] = ()
    """Of the photos that it was made from."""
    held_out: tuple[View, ...] = ()
    up: Vector | None = None
    opening: Opening | None = None
    """As an earlier export noted it."""
    look: Look = field(default_factory=Look)
    notes: tuple[str, ...] = ()


def open_source(scene: Path, capture: Path | None) -> Source:
    if scene.is_dir() or scene.suffix.lower() in (".yml", ".yaml"):
        return _open_run(scene if scene.is_dir() else scene.parent, capture)
    if scene.suffix.lower() != ".ply":
        raise UserError(
            f"{scene} is neither a .ply file nor a run, whose folder is outputs/NAME/METHOD/DATE or FOLDER/runs/METHOD."
        )
    source = _open_ply(scene)
    return _with_capture(source, scene, capture, None) if capture else source


def axis_vector(axis: Axis | str) -> Vector:
    return torch.eye(3, dtype=torch.double)["xyz".index(axis[-1])] * (-1 if len(axis) > 1 else 1)


def ply_comment(look: Look, opening: Opening) -> str:
    """What `_open_ply` needs to show an exported file as its run. `opening` is in the file's frame."""
    mode = "antialiased" if look.antialiased else "classic"
    return " ".join([MARK, mode, look.background, *map(repr, [look.focal, *opening.numbers()])])


def _open_ply(path: Path) -> Source:
    source, head = Source(read_ply(path), path.stem), head_of(path).decode("latin-1")
    if ours := re.search(rf"^comment {MARK} (classic|antialiased) (black|white) ([-+.e\d ]+)", head, re.MULTILINE):
        with suppress(ValueError):  # An edited comment is no worse than none.
            focal, *camera = map(float, ours[3].split())
            return replace(source, opening=Opening.of_numbers(camera), look=Look(ours[1] != "classic", ours[2], focal))
    stated = re.search(r"^comment vertical axis: (-?[xyz])", head.lower(), re.MULTILINE)  # As ns-export writes.
    return replace(source, up=axis_vector(stated[1]) if stated else None)


def _open_run(run: Path, capture: Path | None) -> Source:
    state = newest_state(run, str(run))
    name, model = _stored_options(run)
    trained_range = state["pipeline"].get("_model.trained_range", ())
    look = Look(
        antialiased=model.get("rasterize_mode") == "antialiased" or model.get("recipe") == "mip-splatting",
        background="white" if model.get("background_color") == "white" else "black",
        focal=float(trained_range[1]) if len(trained_range) else 0.0,
    )
    source = Source(scene_of(state), name, look=look)
    if "capture" not in state:
        return _of_format_1(source, run, capture)
    if capture:
        raise UserError(f"--capture is for scenes without cameras. The run {run} holds its own.")
    record = CaptureRecord.of_state(state["capture"])
    poses = record.rounded_poses or record.poses
    split = record.split["train"], dict.fromkeys(record.split["val"] + record.split["test"])
    views, held_out = (tuple(_view_of(poses[name], record.lenses[name], look) for name in part) for part in split)
    return replace(source, way_back=record.placement.way_back(), views=views, held_out=held_out)


def _stored_options(run: Path) -> tuple[str, dict[str, Any]]:
    """The experiment's name and the model's options. This loader passes over the Python objects that the file names."""
    if not (path := run / "config.yml").exists():
        return run.resolve().name, {}
    try:
        config = yaml.load(path.read_bytes(), yaml.BaseLoader)
        return str(config["experiment_name"]), dict(config["pipeline"]["model"])
    except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged. Without it, the run exports with the default options.") from error


def _view_of(pose: Float[Tensor, "3 4"], lens: Lens, look: Look) -> View:
    """At the size that the scene was trained at. A run stores no sizes, but square pixels give a photo's shape."""
    focal = look.focal / pinhole_zoom(lens) or (_USUAL_PIXELS * lens.fx * lens.fy) ** 0.5
    focal = min(focal, (_MOST_PIXELS * lens.fx * lens.fy) ** 0.5)
    size = max(1, round(focal / lens.fx)), max(1, round(focal / lens.fy))
    return Frame(Path(), Path(), None, pose, lens, size).view()


def _of_format_1(source: Source, run: Path, capture: Path | None) -> Source:
    transform = run / _TRANSFORM if (run / _TRANSFORM).exists() else None
    if capture:
        return _with_capture(source, run, capture, transform)
    source = replace(source, up=axis_vector("z"))
    if transform is None:
        return replace(source, notes=(f"{run} has no {_TRANSFORM}, so a PLY file keeps nerfstudio's frame.",))
    from splat_core.host.ply_frame import read_run_transform

    note = "This run is of format 1: a PLY file is in the coordinates from before ns-process-data, if that was used."
    return replace(source, way_back=read_run_transform(transform).inverse(), notes=(note,))


def _with_capture(source: Source, scene: Path, folder: Path, transform: Path | None) -> Source:
    # Reading a capture needs nerfstudio, which takes longer to import than a run takes to export.
    from splat_core.host.capture import default_parser, load_capture
    from splat_core.host.ply_frame import into_training_frame

    parser = default_parser(folder)
    capture = load_capture(parser)
    placed = into_training_frame(source.gaussians, capture, parser, "auto", transform=transform)
    if not placed.lines_up:
        raise UserError(
            f"{scene} does not line up with the photos of {folder}; it comes nearest in {placed.frame}. Give the "
            "capture that it was made from, or no --capture."
        )
    views, held_out = (
        tuple(_view_of(frame.camera_to_world, frame.lens, source.look) for frame in part)
        for part in (capture.train, capture.held_out)
    )
    return replace(
        source,
        gaussians=placed.gaussians,
        way_back=capture.record.placement.way_back(),
        views=views,
        held_out=held_out,
        up=None,
        opening=None,
        notes=(*capture.notes, f"The scene is taken to be in {placed.frame}."),
    )

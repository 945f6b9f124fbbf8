"""Loading a capture: which files to read, at what size, with which cameras."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.data.scene_box import SceneBox
from nerfstudio.utils.colors import get_color

from splat_core.capture.digests import camera_digest
from splat_core.capture.frame import Frame
from splat_core.capture.image_files import ExifRule
from splat_core.capture.listing import Listing
from splat_core.capture.placement import Placement
from splat_core.capture.points import Points, usable_points
from splat_core.capture.sizes import fitting_factor, frames_of, names_of, still_there
from splat_core.capture.survey import survey
from splat_core.errors import UserError
from splat_core.host.dataset import cameras_of
from splat_core.host.parsers import choose_placement, read_listing, root_of, split_of
from splat_core.stored.record import CaptureRecord, another_capture

MAX_SIDE = 1600
"""With no --downscale-factor, larger photos are replaced by smaller ones, unless a method says otherwise."""


@dataclass(frozen=True)
class Capture:
    """Poses and points are in the frame that we train in."""

    train: list[Frame]
    held_out: list[Frame]
    points: Points | None
    parsed: DataparserOutputs
    """As the host's commands want it."""
    record: CaptureRecord
    notes: tuple[str, ...] = ()
    """What the user should hear of."""
    points_file: Path | None = None


def default_parser(data: Path = Path()) -> NerfstudioDataParserConfig:
    """Recognizes nerfstudio, COLMAP and Blender captures, and holds out every eighth view."""
    return NerfstudioDataParserConfig(data=data, load_3D_points=True, eval_mode="interval")


def load_capture(
    parser: Any,
    max_side: int = MAX_SIDE,
    exif: ExifRule = "auto",
    eval_split: str = "test",
    record: CaptureRecord | None = None,
    keep_pixels: bool = False,
) -> Capture:
    """With a run's `record`, in that run's frame and split. If the parser names no factor, see `fitting_factor`."""
    root = root_of(parser)
    model = root / record.model if record and record.model and (root / record.model).is_dir() else None
    listing = read_listing(parser, exif, model)
    if (factor := getattr(parser, "downscale_factor", None)) is None:
        factor = record.factor if record else fitting_factor(listing.shots, root, max_side, exif, keep_pixels)
    if factor <= 0:
        raise UserError(f"--downscale-factor must be positive, not {factor}.")
    if record:
        record.check_cameras(
            dict(zip(names_of(listing.shots, root), record.placement.poses(listing.poses), strict=True)), root
        )
        listing = replace(listing, shots=still_there(listing.shots, root, factor) or listing.shots)
    names = names_of(listing.shots, root)
    split = _kept_split(record, names, root) if record else split_of(parser, listing)

    # Only these need exist.
    used = list(dict.fromkeys(split["train"] + split[eval_split]))
    shown = replace(listing, shots=[listing.shots[place] for place in used])
    frames = frames_of(shown.shots, root, factor, exif)
    if record is None:
        depth = survey(shown, frames, range(len(split["train"])))
        record = record_of(listing, root, choose_placement(parser, listing, depth), split, factor)

    color = getattr(parser, "alpha_color", None)
    backdrop = tuple(get_color(color).tolist()) if color else None
    poses, posed = record.rounded_poses or record.poses, {}
    for place, frame in zip(used, frames, strict=True):
        name = names[place]
        posed[place] = replace(
            frame, camera_to_world=poses[name], lens=record.lenses[name], backdrop=backdrop, name=name
        )
    train, held_out = ([posed[place] for place in split[name]] for name in ("train", eval_split))
    points = listing.points and (record.placement.points(listing.points[0]), torch.from_numpy(listing.points[1]))
    parsed = _host_outputs(train, listing, record.placement, getattr(parser, "scene_scale", 1.5))
    notes = _notes(listing, names, record)
    points, record = points and usable_points(points), replace(record, factor=factor)
    return Capture(train, held_out, points, parsed, record, notes, listing.points_file)


def record_of(
    listing: Listing, root: Path, placement: Placement, split: dict[str, list[int]], factor: float
) -> CaptureRecord:
    names = names_of(listing.shots, root)
    is_colmap = listing.source.is_dir() and listing.source.is_relative_to(root)
    return CaptureRecord(
        placement,
        {part: [names[place] for place in places] for part, places in split.items()},
        dict(zip(names, placement.poses(listing.poses), strict=True)),
        factor,
        listing.source.relative_to(root).as_posix() if is_colmap else None,
        {name: shot.lens for name, shot in zip(names, listing.shots, strict=True)},
    )


def _kept_split(record: CaptureRecord, names: list[str], root: Path) -> dict[str, list[int]]:
    places = {name: place for place, name in enumerate(names)}
    split = {part: [places[name] for name in kept if name in places] for part, kept in record.split.items()}
    if len(split["train"]) < 2:
        raise another_capture(root, "it lacks the run's training photos")
    return split


def _notes(listing: Listing, names: list[str], record: CaptureRecord) -> tuple[str, ...]:
    cameras = record.placement.poses(listing.poses), [shot.lens for shot in listing.shots]
    held_out = set(record.split["test"]) - set(record.split["train"])
    of_held_out = {camera_digest(name, record.poses[name], record.placement) for name in held_out}
    counts = {
        "held-out photos went into the scene that this run started from, so ns-eval's scores flatter it.": len(
            of_held_out.intersection(record.sources)
        ),
        "photos have other cameras now than the run, which keeps its own.": sum(map(record.differs, names, *cameras)),
        f"photos have no pose in {listing.source}, and are left out.": listing.unposed,
        "of the run's photos are no longer in the capture. The rest keep their place and their split.": len(
            record.poses.keys() - names
        ),
        "photos are newer than the run, which leaves them out.": len(names - record.poses.keys()),
    }
    return tuple(f"{count} {text}" for text, count in counts.items() if count)


def _host_outputs(train: list[Frame], listing: Listing, placement: Placement, box: float) -> DataparserOutputs:
    """Its transform and then its scale lead from the capture's first coordinates to ours, in double precision."""
    transform = listing.applied_transform[:3].copy()
    transform[:, 3] -= placement.origin / listing.applied_scale
    return DataparserOutputs(
        [frame.original for frame in train],
        cameras_of(train, 1),
        scene_box=SceneBox(aabb=box * torch.tensor([[-1.0] * 3, [1.0] * 3])),
        metadata={},
        dataparser_transform=torch.from_numpy(placement.rotation @ transform),
        dataparser_scale=placement.scale * listing.applied_scale,
    )

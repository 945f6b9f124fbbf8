"""A run or a splat file, with whatever it tells of its frame, cameras and look."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from jaxtyping import Float
from nerfstudio.cameras.lie_groups import exp_map_SE3, exp_map_SO3xR3
from torch import Tensor

from splat_core.capture.frame import Frame
from splat_core.capture.lens import Lens, pinhole_zoom
from splat_core.capture.viewpoints import Vector
from splat_core.drawing.exposure import FreeExposure
from splat_core.drawing.shown import ShownScene
from splat_core.drawing.smoothing import PIXEL_FILTER, smoothed
from splat_core.drawing.trained import as_trained
from splat_core.errors import UserError
from splat_core.gaussians import Gaussians
from splat_core.geometry.transform import Similarity
from splat_core.ply import read_ply_with_comments, whole
from splat_core.render import RenderOptions
from splat_core.spz.reading import read_spz
from splat_core.stored.checkpoints import activated
from splat_core.stored.header import axis_vector, stated_look, stated_photos, stated_up, stated_way_back
from splat_core.stored.look import BACKGROUNDS, Look
from splat_core.stored.opening import Opening
from splat_core.stored.run import Run, read_run_transform
from splat_core.view import View

_USUAL_PIXELS = 2**19  # For a scene that does not say what size it was trained at.
_MOST_PIXELS = 2**24


@dataclass(frozen=True)
class StoredScene:
    path: Path
    name: str
    gaussians: Gaussians
    """On the CPU, without broken ones."""
    look: Look
    way_back: Similarity = field(default_factory=lambda: torch.eye(4, dtype=torch.double))
    """From the frame of the Gaussians, and of all below, to the capture's own."""
    cameras: Mapping[str, View] = field(default_factory=dict)
    """Of the training photos by name, with square pixels."""
    sources: frozenset[str] = frozenset()
    """Digests of the photos that it was made from. Empty if it does not tell."""
    may_be_turned: bool = False
    """Half round x, as some tools turn a PLY file's axes for an SPZ file, and others do not."""
    up: Vector | None = None
    opening: Opening | None = None
    run: Run | None = None
    notes: tuple[str, ...] = ()
    """What the user should hear of, unless a capture places the scene."""

    def shown(self, device: torch.device) -> ShownScene:
        """A file as viewers draw it, and a run as its method does."""
        options = RenderOptions(antialiased=self.look.antialiased)
        background = torch.tensor(BACKGROUNDS[self.look.background], device=device)
        plain = ShownScene(self.gaussians.map(lambda part: part.to(device)), options, background)
        if self.run is None:
            return plain
        model, exposure = self.run.tensors(), FreeExposure()
        for name, value in self.run.tensors("free_exposure.").items():
            exposure.register_buffer(name, value.to(device))
        if len(model.get("smoothing_variances", ())):
            plain = replace(plain, options=PIXEL_FILTER)
        return as_trained(plain, model.get("trained_range", torch.empty(0)), exposure)


def open_scene(path: Path) -> StoredScene:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.is_dir() or path.suffix.lower() in (".yml", ".yaml"):
        return _open_run(Run.at(path))
    if path.suffix.lower() == ".ply":
        return _of_file(path, *read_ply_with_comments(path))
    if path.suffix.lower() == ".spz":
        spz = read_spz(path)
        scene = _of_file(path, spz.gaussians, spz.comments)
        look = replace(scene.look, antialiased=spz.antialiased)
        return replace(scene, look=look, up=axis_vector(spz.up) if spz.up else None, may_be_turned=not spz.comments)
    raise UserError(
        f"{path} is neither a .ply or .spz file nor a run, whose folder is outputs/NAME/METHOD/DATE or "
        "FOLDER/runs/METHOD."
    )


def _of_file(path: Path, gaussians: Gaussians, comments: Sequence[str]) -> StoredScene:
    look, opening = stated_look(comments)
    scene = StoredScene(path, path.stem, gaussians, look, stated_way_back(comments), opening=opening)
    return replace(scene, sources=stated_photos(comments), up=stated_up(comments))


def _open_run(run: Run) -> StoredScene:
    name = str(run.option("experiment_name", run.folder.name))  # First, since the options tell another method's run.
    gaussians, model = activated(run.tensors("gauss_params.")), run.tensors()
    if is_smoothed := len(variances := model.get("smoothing_variances", torch.empty(0))) > 0:
        gaussians = smoothed(gaussians, variances)
    background = run.option("pipeline.model.background_color", "black")
    trained_range = model.get("trained_range", torch.empty(0))
    look = Look(
        antialiased=is_smoothed or run.option("pipeline.model.rasterize_mode") == "antialiased",
        background=background if background in ("black", "white") else "grey",
        focal=float(trained_range[1]) if len(trained_range) else 0.0,
    )
    scene = StoredScene(run.folder, name, whole(gaussians), look, run=run)
    if (record := run.record) is None:
        return _with_frame_of_format_1(replace(scene, up=axis_vector("z")), run)
    poses = record.rounded_poses or record.poses
    cameras = {name: trained_view(poses[name], record.lenses[name], look) for name in record.split["train"]}
    return replace(
        scene, way_back=record.placement.way_back(), cameras=_refined(cameras, run), sources=record.all_sources()
    )


def trained_view(pose: Float[Tensor, "3 4"], lens: Lens, look: Look) -> View:
    """At the size that the scene was trained at. A run stores no sizes, but square pixels give a photo's shape."""
    focal = look.focal / pinhole_zoom(lens) or (_USUAL_PIXELS * lens.fx * lens.fy) ** 0.5
    focal = min(focal, (_MOST_PIXELS * lens.fx * lens.fy) ** 0.5)
    size = max(1, round(focal / lens.fx)), max(1, round(focal / lens.fy))
    return Frame(Path(), Path(), None, pose, lens, size).view()


def _refined(cameras: dict[str, View], run: Run) -> dict[str, View]:
    if (adjustments := run.tensors("camera_optimizer.").get("pose_adjustment")) is None:
        return cameras
    exp_map = exp_map_SE3 if run.option("pipeline.model.camera_optimizer.mode") == "SE3" else exp_map_SO3xR3
    return {name: cameras[name].corrected(each) for name, each in zip(cameras, exp_map(adjustments), strict=True)}


def _with_frame_of_format_1(scene: StoredScene, run: Run) -> StoredScene:
    if not run.transform.exists():
        return replace(scene, notes=(f"{run.transform} is missing, so a PLY file keeps nerfstudio's frame.",))
    note = "This run is of format 1: a PLY file is in the coordinates from before ns-process-data, if that was used."
    return replace(scene, way_back=read_run_transform(run.transform).inverse(), notes=(note,))

"""From matches to one model: poses, lenses and points."""

import math
import tempfile
from pathlib import Path
from typing import Any

import pycolmap

from hires_splat.prepare.database import Database
from hires_splat.prepare.options import FEWEST_STILLS
from hires_splat.prepare.pairs import Pair, pairs_apart
from splat_core.capture.lens import Lens, pinhole_zoom
from splat_core.capture.survey import MOST_ZOOM
from splat_core.progress import progress

Model = pycolmap.Reconstruction

_FEWEST_POINTS = 25  # A still that sees fewer is often posed wrongly, which harms more than leaving it out.
_NEIGHBOUR_STEPS = (1, 2, 3)
_FOCALS = (0.15, 12.0)  # Of the diagonal: from a fisheye to 500 mm on film.
_OPTIONS = {
    "random_seed": 0,
    "min_model_size": FEWEST_STILLS,
    # A quarter of the default's adjustments. Training refines the poses anyway.
    "ba_global_frames_ratio": 1.4,
    "ba_global_points_ratio": 1.4,
    "ba_global_max_refinements": 2,
    "ba_global_function_tolerance": 1e-5,
    "ba_local_max_refinements": 1,
    "ba_local_max_num_iterations": 10,
    "ba_local_function_tolerance": 1e-3,
}
_FIXED_LENS: dict[str, Any] = {"ba_refine_focal_length": False, "ba_refine_extra_params": False}
_EXTENDING: dict[str, Any] = {
    "multiple_models": False,
    "structure_less_registration_fallback": False,  # On loose matches, it poses stills quite wrongly.
    "mapper": {"abs_pose_min_num_inliers": 20},
}
_ROBUST = {"print_summary": False, "ceres": {"loss_function_type": "CAUCHY"}}
# A model with many observations is well held, and settles in few rounds.
_ROUNDS, _OBSERVATIONS_IN_ALL_ROUNDS = (8, 40), 1_500_000


def find_model(database: Database) -> Model:
    """The largest that the matches give. It may be empty."""
    lens_rules: dict[str, Any] = {}
    model = _grown(database)
    if not _has_plausible_lenses(model):
        # A free lens can soak up a wrong start, and then nothing else fits it.
        lens_rules = _FIXED_LENS
        model = _grown(database, **lens_rules)
    if not model.num_reg_images():
        return model
    if loose_ends := _loose_ends(model, len(database.stills)):
        database = database.with_loose_matches(loose_ends)
        model = _grown(database, model, **_EXTENDING, **lens_rules)
    polished = _polished(Model(model), database)
    return _without_doubtful(polished if _has_plausible_lenses(polished) else model)


def posed_places(model: Model) -> set[int]:
    return {number - 1 for number in model.reg_image_ids()}


def is_plausible(camera: pycolmap.Camera) -> bool:
    focal, cx, cy, k1 = camera.params
    size = camera.width, camera.height
    lens = Lens.of("OPENCV", {"fx": focal, "fy": focal, "cx": cx, "cy": cy, "k1": k1}, size, Path())
    return _FOCALS[0] < focal / math.hypot(*size) < _FOCALS[1] and pinhole_zoom(lens) <= MOST_ZOOM


def _grown(database: Database, start: Model | None = None, **changes: object) -> Model:
    with (
        tempfile.TemporaryDirectory(dir=database.path.parent) as scratch,
        progress(None, "Posing", len(database.stills)) as bar,
    ):
        if start:
            start.write(scratch)
            bar.update(start.num_reg_images())

        def count_one() -> None:
            bar.update(min(1, bar.total - bar.n))  # A still may be posed again, in another model.

        models = pycolmap.incremental_mapping(
            database.path,
            database.images,
            Path(scratch) / "models",
            pycolmap.IncrementalPipelineOptions(_OPTIONS | changes),
            input_path=scratch if start else "",
            next_image_callback=count_one,
        )
    return max(models.values(), key=Model.num_reg_images, default=start or Model())


def _loose_ends(model: Model, count: int) -> list[Pair]:
    """The pairs of neighbours of which one or both are not posed."""
    posed = posed_places(model)
    return [pair for pair in pairs_apart(_NEIGHBOUR_STEPS, count) if not posed.issuperset(pair)]


def _polished(model: Model, database: Database) -> Model:
    """The mapper lets false matches pull as hard as true ones, and keeps the tracks that it made from rough poses."""
    print("Refining the poses.", flush=True)
    _adjust(model)
    with tempfile.TemporaryDirectory(dir=database.path.parent) as scratch:
        options = pycolmap.IncrementalPipelineOptions(_OPTIONS | {"ba_global_max_refinements": 1})
        model = pycolmap.triangulate_points(model, database.path, database.images, scratch, options=options)
    _adjust(model)
    return model


def _adjust(model: Model) -> None:
    if not model.num_points3D():
        return
    options, parts = pycolmap.BundleAdjustmentOptions(_ROBUST), pycolmap.BundleAdjustmentConfig()
    solver, rounds = options.ceres.solver_options, _OBSERVATIONS_IN_ALL_ROUNDS // model.compute_num_observations()
    solver.max_num_iterations, solver.function_tolerance = min(max(rounds, _ROUNDS[0]), _ROUNDS[1]), 1e-6
    for number in model.reg_image_ids():
        parts.add_image(number)
    parts.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    pycolmap.create_default_bundle_adjuster(options, parts, model).solve()


def _has_plausible_lenses(model: Model) -> bool:
    """For most stills. One odd photo with a lens of its own is simply left out."""
    plausible = [is_plausible(model.camera(model.image(number).camera_id)) for number in model.reg_image_ids()]
    return 2 * sum(plausible) >= len(plausible)


def _without_doubtful(model: Model) -> Model:
    for number in model.reg_image_ids():
        image = model.image(number)
        if image.num_points3D < _FEWEST_POINTS or not is_plausible(model.camera(image.camera_id)):
            model.deregister_frame(image.frame_id)
    return model

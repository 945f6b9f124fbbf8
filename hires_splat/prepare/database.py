"""COLMAP's database of stills, features and matches. A still's id there is its place in the list, plus one."""

import math
import shutil
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
import pycolmap
from jaxtyping import Float
from threadpoolctl import threadpool_limits

from hires_splat.prepare.matching import match_features
from hires_splat.prepare.pairs import Descriptors, Pair, likely_pairs, weak_pairs
from hires_splat.prepare.stills import Still
from splat_core.cache import thread_pool
from splat_core.progress import progress

Item = TypeVar("Item")

_FEWEST_MATCHES = 15
_SIFT = {"peak_threshold": 0.001, "max_num_features": 2048}  # A low threshold, as compression flattens contrast.
_STRICT_RATIO, _LOOSE_RATIO = 0.8, 0.95
_RANSAC = {"random_seed": 0, "max_num_trials": 500}  # Pairs that need more trials are nearly all false.
_USUAL_FOCAL = 0.7  # Of the diagonal: a phone's main camera.
_STILLS_AT_ONCE, _PAIRS_AT_ONCE = 32, 400


class Database:
    """Each step skips what an earlier, interrupted one has stored."""

    def __init__(self, path: Path, stills: Sequence[Still], images: Path) -> None:
        self.path, self.stills, self.images = path, stills, images
        path.parent.mkdir(exist_ok=True)
        with pycolmap.Database.open(path) as tables, pycolmap.DatabaseTransaction(tables):
            if not tables.num_images():
                _add_stills(tables, stills)

    def find_features(self, upright: bool) -> None:
        """Upright features tell more things apart, but match only stills that stand the same way up."""
        with pycolmap.Database.open(self.path) as tables:
            missing = [each for number, each in enumerate(self.stills, 1) if not tables.exists_descriptors(number)]
        options = pycolmap.FeatureExtractionOptions(sift=_SIFT | {"upright": upright})
        for batch in _batches(missing, _STILLS_AT_ONCE, "Finding features"):
            names = [still.working_name for still in batch]
            pycolmap.extract_features(self.path, self.images, names, extraction_options=options)

    def match(self) -> None:
        pairs = likely_pairs(self._descriptors)
        with pycolmap.Database.open(self.path) as tables:
            missing = [
                (first, second) for first, second in pairs if not tables.exists_two_view_geometry(first + 1, second + 1)
            ]
        self._match(missing, _STRICT_RATIO, guided=False)
        # A search along the epipolar lines finds many more matches, at several times the cost.
        self._match(weak_pairs(self.overlaps()), _STRICT_RATIO, guided=True)

    def with_loose_matches(self, pairs: Sequence[Pair]) -> "Database":
        """A copy, since such matches may extend a model but would mislead a new one. Keep them to neighbours."""
        folder = self.path.parent / "loose"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        loose = Database(Path(shutil.copy(self.path, folder)), self.stills, self.images)
        loose._match(pairs, _LOOSE_RATIO, guided=True)
        return loose

    def feature_counts(self) -> list[int]:
        with pycolmap.Database.open(self.path) as tables:
            return [tables.num_keypoints_for_image(place + 1) for place in range(len(self.stills))]

    def overlaps(self) -> dict[Pair, int]:
        """The pairs that show the same things, and how many matches say so."""
        with pycolmap.Database.open(self.path) as tables:
            ids, counts = tables.read_two_view_geometry_num_inliers()
        pairs = ((first - 1, second - 1) for first, second in map(pycolmap.pair_id_to_image_pair, ids))
        return {pair: count for pair, count in zip(pairs, counts, strict=True) if count >= _FEWEST_MATCHES}

    def matched_points(self, pair: Pair) -> Float[np.ndarray, "2 matches 2"]:
        """In each still: from its centre, as shares of its diagonal."""
        with pycolmap.Database.open(self.path) as tables:
            matches = tables.read_two_view_geometry(pair[0] + 1, pair[1] + 1).inlier_matches
            pixels = [tables.read_keypoints(place + 1)[rows, :2] for place, rows in zip(pair, matches.T, strict=True)]
        sizes = np.array([self.stills[place].working_size for place in pair])[:, None]
        return (np.stack(pixels) - sizes / 2) / np.linalg.norm(sizes, axis=2, keepdims=True)

    @cached_property
    def _descriptors(self) -> list[Descriptors]:
        with pycolmap.Database.open(self.path) as tables:
            return [np.array(tables.read_descriptors(place + 1).data) for place in range(len(self.stills))]

    def _match(self, pairs: Sequence[Pair], ratio: float, guided: bool) -> None:
        descriptors = self._descriptors
        for batch in _batches(pairs, _PAIRS_AT_ONCE, "Matching weak pairs" if guided else "Matching"):
            with threadpool_limits(1, "blas"), thread_pool() as pool:
                found = list(
                    pool.map(lambda pair: match_features(descriptors[pair[0]], descriptors[pair[1]], ratio), batch)
                )
            with pycolmap.Database.open(self.path) as tables, pycolmap.DatabaseTransaction(tables):
                for (first, second), matches in zip(batch, found, strict=True):
                    tables.delete_two_view_geometry(first + 1, second + 1)
                    tables.delete_matches(first + 1, second + 1)
                    tables.write_matches(first + 1, second + 1, matches)
            self._verify(batch, ratio, guided)

    def _verify(self, pairs: Sequence[Pair], ratio: float, guided: bool) -> None:
        """COLMAP keeps those of the stored matches that one movement of the camera explains."""
        listed, names = self.path.with_name("pairs.txt"), [still.working_name for still in self.stills]
        listed.write_text("".join(f"{names[first]} {names[second]}\n" for first, second in pairs))
        pycolmap.match_image_pairs(
            self.path,
            pycolmap.FeatureMatchingOptions(guided_matching=guided, sift={"max_ratio": ratio}),
            pycolmap.ImportedPairingOptions(match_list_path=listed),
            pycolmap.TwoViewGeometryOptions(min_num_inliers=_FEWEST_MATCHES, ransac=_RANSAC),
        )


def _batches(items: Sequence[Item], size: int, title: str) -> Iterator[Sequence[Item]]:
    with progress(None, title, len(items)) as bar:
        for start in range(0, len(items), size):
            yield (batch := items[start : start + size])
            bar.update(len(batch))


def _add_stills(tables: pycolmap.Database, stills: Sequence[Still]) -> None:
    lenses: dict[object, tuple[int, int]] = {}
    for number, still in enumerate(stills, 1):
        if still.lens not in lenses:
            lenses[still.lens] = _add_lens(tables, still)
        camera_id, rig_id = lenses[still.lens]
        image = pycolmap.Image(name=still.working_name, camera_id=camera_id, image_id=number)
        tables.write_image(image, use_image_id=True)
        frame = pycolmap.Frame(rig_id=rig_id)
        frame.add_data_id(image.data_id)
        tables.write_frame(frame)


def _add_lens(tables: pycolmap.Database, still: Still) -> tuple[int, int]:
    """The ids of its camera, and of the rig that COLMAP wants around each."""
    focal = (still.focal or _USUAL_FOCAL) * math.hypot(*still.working_size)
    camera = pycolmap.Camera.create_from_model_name(0, "SIMPLE_RADIAL", focal, *still.working_size)
    camera.has_prior_focal_length = still.focal is not None
    camera.camera_id = tables.write_camera(camera)
    rig = pycolmap.Rig()
    rig.add_ref_sensor(camera.sensor_id)
    return camera.camera_id, tables.write_rig(rig)

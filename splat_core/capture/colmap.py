"""Finding and reading COLMAP's sparse models, as text or binary."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from nerfstudio.data.utils import colmap_parsing_utils as binary
from scipy.spatial.transform import Rotation

from splat_core.capture.image_files import IMAGE_SUFFIXES, ImageFinder
from splat_core.capture.lens import MODELS, Lens, unsupported_model
from splat_core.capture.listing import OTHER_AXES, Listing, Shot, places_of
from splat_core.capture.points import FilePoints
from splat_core.errors import UserError

USUAL_PLACES = ("colmap/sparse/0", "sparse/0", "sparse")
_SPLIT_FILES = {"train_list.txt": "train", "validation_list.txt": "val", "val_list.txt": "val", "test_list.txt": "test"}


class _Camera(NamedTuple):
    model: str
    width: int
    height: int
    parameters: Sequence[float]


class _Image(NamedTuple):
    number: int
    pose: Sequence[float]
    """World to camera: a quaternion with w first, and a translation."""
    camera: int
    name: str


def find_models(root: Path) -> list[Path]:
    """The usual places first."""
    others = (path.parent for top in ("colmap/sparse", "sparse") for path in sorted(root.glob(f"{top}/**/cameras.*")))
    folders = dict.fromkeys([*(root / name for name in USUAL_PLACES), *others, root])
    return [folder for folder in folders if _file(folder, "cameras").exists()]


def largest_model(root: Path) -> Path | None:
    """COLMAP numbers its models as it finds them, so the first may be a fragment."""
    models = find_models(root)
    whole = [model for model in models if _file(model, "images").exists()] or models
    return max(whole, key=_count_images) if len(whole) > 1 else next(iter(whole), None)


def read_colmap(
    root: Path, model: Path, photos: Path, masks: Path | None, with_points: bool, by_name: bool = True
) -> Listing:
    """The photos come in the order of their names, or else of their IDs."""
    cameras, finder, shots = _read_cameras(model), ImageFinder(), []
    for image in sorted(_read_images(model), key=lambda image: Path(image.name) if by_name else image.number):
        photo = finder.find(photos / image.name, any_extension=True)
        if image.camera not in cameras:
            raise UserError(f"{_file(model, 'cameras')} lacks camera {image.camera}, which {image.name} uses.")
        if not np.isfinite(image.pose).all() or not np.any(image.pose[:4]):
            raise UserError(
                f"{_file(model, 'images')}: the pose of {image.name} is not finite. Delete that image from the model "
                "(in images.txt, its two lines), or run COLMAP again."
            )
        world_to_camera = np.eye(4)
        world_to_camera[:3, :3] = Rotation.from_quat(np.roll(image.pose[:4], -1)).as_matrix()
        world_to_camera[:3, 3] = image.pose[4:]
        camera, mask = cameras[image.camera], masks and _mask_file(masks / image.name)
        lens = _lens(camera, _file(model, "cameras"))
        shots.append(
            Shot(photo, mask, np.linalg.inv(world_to_camera) @ OTHER_AXES, lens, (camera.width, camera.height))
        )
    if not shots:
        raise UserError(f"{_file(model, 'images')} holds no posed photo.")
    lists = {}
    for file, split in _SPLIT_FILES.items():
        if (root / file).exists():
            with _reading(root / file):
                paths = [
                    finder.find(photos / _slashed(name), any_extension=True) for name in _lines(root / file) if name
                ]
            lists[split] = places_of(paths, shots, root / file)
    present = {path for path in photos.rglob("[!.]*") if path.suffix.lower() in IMAGE_SUFFIXES}
    unposed = len(present - {shot.path for shot in shots})
    return Listing(model, shots, lists, read_model_points(model) if with_points else None, unposed=unposed)


def read_model_points(model: Path) -> FilePoints | None:
    if not (path := _file(model, "points3D")).exists():
        return None
    with _reading(path):
        if path.suffix == ".bin":
            rows = [[*point.xyz, *point.rgb] for point in binary.read_points3D_binary(path).values()]
        else:
            rows = [line.split(maxsplit=7)[1:7] for line in _lines(path) if line]
        table = np.array(rows, float).reshape(len(rows), 6)
    return table[:, :3], table[:, 3:].astype(np.uint8)


def _read_cameras(model: Path) -> dict[int, _Camera]:
    with _reading(path := _file(model, "cameras")):
        if path.suffix == ".txt":
            rows = [line.split() for line in _lines(path) if line]
            return {int(row[0]): _Camera(row[1], int(row[2]), int(row[3]), [*map(float, row[4:])]) for row in rows}
        try:
            found = binary.read_cameras_binary(path)
        except KeyError as error:  # A newer model than the reader knows.
            raise unsupported_model(f"number {error}", path) from error
        return {key: _Camera(each.model, each.width, each.height, each.params.tolist()) for key, each in found.items()}


def _read_images(model: Path) -> list[_Image]:
    with _reading(path := _file(model, "images")):
        if path.suffix == ".bin":
            found = binary.read_images_binary(path).values()
            return [_Image(each.id, [*each.qvec, *each.tvec], each.camera_id, _slashed(each.name)) for each in found]
        # Each image has a second line of numbers, which people and tools often leave blank or out.
        rows = (line.split(maxsplit=9) for line in _lines(path) if line and not _is_numbers(line))
        return [_Image(int(row[0]), [*map(float, row[1:8])], int(row[8]), _slashed(row[9])) for row in rows]


def _is_numbers(line: str) -> bool:
    """Whether it lists 2D points, each an x, a y and an ID."""
    words = line.split()
    return len(words) % 3 == 0 and words[-1].lstrip("-").isdecimal()


def _count_images(model: Path) -> int:
    if (path := _file(model, "images")).suffix == ".txt":
        return len(_read_images(model))
    with _reading(path), path.open("rb") as file:
        return struct.unpack("<Q", file.read(8))[0]


def _lens(camera: _Camera, source: Path) -> Lens:
    if camera.model not in MODELS:
        raise unsupported_model(camera.model, source)
    names = MODELS[camera.model].split()
    is_complete = len(names) == len(camera.parameters) and np.isfinite(camera.parameters).all()
    if not is_complete or min(camera.parameters[0], camera.width, camera.height) <= 0:
        raise UserError(f"{source}: a {camera.model} camera needs a size, then {', '.join(names)} as finite numbers.")
    values = dict(zip(names, camera.parameters, strict=True))
    both_axes = dict.fromkeys(("fx", "fy"), camera.parameters[0])
    return Lens.of(camera.model, both_axes | values, (camera.width, camera.height), source)


def _mask_file(named_like_photo: Path) -> Path:
    """COLMAP itself names the mask of a.jpg a.jpg.png, where nerfstudio expects a.png."""
    usual, colmap_style = named_like_photo.with_suffix(".png"), Path(f"{named_like_photo}.png")
    return next((path for path in (usual, colmap_style, named_like_photo) if path.exists()), usual)


def _file(model: Path, name: str) -> Path:
    text = model / f"{name}.txt"
    return text if text.exists() else text.with_suffix(".bin")


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if not line.lstrip().startswith("#")]


def _slashed(name: str) -> str:
    return name.replace("\\", "/")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, IndexError, OverflowError, MemoryError, struct.error) as error:
        raise UserError(f"{path} cannot be read as COLMAP writes it ({error}).") from error

"""Changing a copy of the sample capture, and reading it back."""

import json
from contextlib import contextmanager

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from splat_core.capture.points import read_points
from splat_core.host.capture import default_parser, load_capture


def load(folder, factor=None, **options):
    parser = default_parser(folder)
    parser.downscale_factor = factor
    return load_capture(parser, **options)


@contextmanager
def transforms(folder):
    path = folder / "transforms.json"
    content = json.loads(path.read_text())
    yield content
    path.write_text(json.dumps(content))


def add_masks(folder, columns):
    """Hides the first so many columns of every full-size photo."""
    (folder / "masks").mkdir()
    with transforms(folder) as content:
        mask = np.full((content["h"], content["w"]), 255, np.uint8)
        mask[:, :columns] = 0
        for frame in content["frames"]:
            frame["mask_path"] = frame["file_path"].replace("images", "masks")
            Image.fromarray(mask).save(folder / frame["mask_path"])


def write_colmap(folder, model="sparse/0", camera="PINHOLE"):
    """The same cameras and points as a COLMAP text model."""
    with transforms(folder) as content:
        numbers = [content[key] for key in ("w", "h", "fl_x", "fl_y", "cx", "cy")] + [0.5] * (camera == "FOV")
    lines = {"cameras": [[1, camera, *numbers]], "images": [], "points3D": []}
    for number, frame in enumerate(content["frames"], 1):
        pose = np.linalg.inv(np.array(frame["transform_matrix"]) * [1, -1, -1, 1])
        quaternion = np.roll(Rotation.from_matrix(pose[:3, :3]).as_quat(), 1)
        lines["images"] += [[number, *quaternion, *pose[:3, 3], 1, frame["file_path"].split("/")[1]], [0, 0, 1]]
    for number, (position, color) in enumerate(zip(*read_points(folder / "sparse_pc.ply"), strict=True), 1):
        lines["points3D"].append([number, *position.tolist(), *color.tolist(), 0.1, 1, 0])
    (folder / model).mkdir(parents=True)
    for name, rows in lines.items():
        (folder / model / f"{name}.txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))


def write_blender(folder):
    with transforms(folder) as content:
        angle = 2 * np.arctan(content["w"] / 2 / content["fl_x"])
    frames = [frame | {"file_path": "./" + frame["file_path"][:-4]} for frame in content["frames"]]
    for split, part in {"train": [f for i, f in enumerate(frames) if i % 8], "test": frames[::8]}.items():
        (folder / f"transforms_{split}.json").write_text(json.dumps({"camera_angle_x": angle, "frames": part}))
    (folder / "transforms.json").unlink()

"""Changing a copy of the sample capture, and reading it back."""

import json
from contextlib import contextmanager

import numpy as np
import torch
from PIL import Image
from plyfile import PlyData, PlyElement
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


def write_colmap(folder, model="sparse/0", camera="PINHOLE", extra=(), keep=slice(None)):
    """The same cameras and points as a COLMAP text model."""
    with transforms(folder) as content:
        numbers = (
            [content[key] for key in ("w", "h", "fl_x", "fl_y", "cx", "cy")] + [0.5] * (camera == "FOV") + [*extra]
        )
    lines = {"cameras": [[1, camera, *numbers]], "images": [], "points3D": []}
    for number, frame in enumerate(content["frames"][keep], 1):
        pose = np.array(frame["transform_matrix"]) * [1, -1, -1, 1]
        rotation, name = Rotation.from_matrix(pose[:3, :3].T), frame["file_path"].split("/")[1]
        lines["images"] += [
            [number, *np.roll(rotation.as_quat(), 1), *-rotation.apply(pose[:3, 3]), 1, name],
            [0, 0, 1],
        ]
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


def edit(change):
    def apply(folder):
        with transforms(folder) as content:
            change(content)

    return apply


def change_poses(folder, change):
    with transforms(folder) as content:
        for frame in content["frames"]:
            frame["transform_matrix"] = change(np.array(frame["transform_matrix"])).tolist()


def move(folder, scale=1.0, shift=(0, 0, 0)):
    """Cameras and points alike, in double precision."""
    change_poses(folder, lambda pose: pose * ([[1, 1, 1, scale]] * 3 + [[1] * 4]) + np.outer([*shift, 0], np.eye(4)[3]))
    vertices = PlyData.read(folder / "sparse_pc.ply", mmap=False)["vertex"].data
    vertices = vertices.astype([(name, "f8" if name in "xyz" else "u1") for name in vertices.dtype.names])
    for axis, offset in zip("xyz", shift, strict=True):
        vertices[axis] = scale * vertices[axis] + offset
    PlyData([PlyElement.describe(vertices, "vertex")]).write(folder / "sparse_pc.ply")


def only_colmap(folder, **options):
    write_colmap(folder, **options)
    (folder / "transforms.json").unlink()


def where_points_land(capture, frame):
    """Free of the world frame, which each parser chooses for itself."""
    view = frame.view()
    points = (capture.points[0] @ view.world_to_camera[:3, :3].T + view.world_to_camera[:3, 3]) @ view.intrinsics.T
    return points / points[:, 2].abs().mean()


def assert_same(ours, clean):
    for a, b in zip(ours.train + ours.held_out, clean.train + clean.held_out, strict=True):
        assert torch.equal(a.read().rgb, b.read().rgb)
        torch.testing.assert_close(where_points_land(ours, a), where_points_land(clean, b), atol=0.02, rtol=1e-3)

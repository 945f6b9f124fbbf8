"""The `hires-splat-sample` command."""

from pathlib import Path

import torch
import tyro
from PIL import Image

from splat_core.capture.points import write_points
from splat_core.errors import UserError, exit_on_user_error
from splat_core.files.atomic import atomic_write
from splat_core.files.json_files import write_json
from splat_core.images.resampling import resize_bytes, to_bytes
from splat_core.scenes.intersect import ray_slopes
from splat_core.scenes.raycast import RayCaster
from splat_core.scenes.still_life import still_life, still_life_views
from splat_core.view import View

SHRINK = 4
POINTS = 6000


def write_sample_capture(folder: Path, /, views: int = 24, width: int = 384, height: int = 288) -> None:
    """Write photos of a generated room as a nerfstudio capture, with 4x smaller copies and sparse points.

    Args:
        folder: Where to write. It must be new or empty.
        views: The number of photos.
        width: The photos' width in pixels, a multiple of 4.
        height: The photos' height in pixels, a multiple of 4.
    """
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists and is not an empty folder. Remove it, or name another.")
    if views < 1:
        raise UserError(f"--views is {views}. Ask for at least 1.")
    if min(width, height) < SHRINK or width % SHRINK or height % SHRINK:
        raise UserError(f"--width and --height must be positive multiples of {SHRINK}, but are {width} and {height}.")

    caster = RayCaster(still_life())
    cameras = still_life_views(views, width, height)
    generator = torch.Generator().manual_seed(0)
    frames, points, colors = [], [], []
    for number, view in enumerate(cameras):
        name = f"frame_{number:04d}.png"
        pixels = to_bytes(caster.color(view))
        small = resize_bytes(pixels, (width // SHRINK, height // SHRINK))
        for subfolder, picture in (("images", pixels), (f"images_{SHRINK}", small)):
            with atomic_write(folder / subfolder / name) as file:
                Image.fromarray(picture.numpy()).save(file, "PNG", compress_level=1)

        camera_to_world = view.world_to_camera.inverse()
        opengl_pose = camera_to_world * torch.tensor([1, -1, -1, 1])
        frames.append({"file_path": f"images/{name}", "transform_matrix": opengl_pose.tolist()})
        chosen = torch.randperm(width * height, generator=generator)[
            : max(1, min(POINTS // views, width * height // 32))
        ]
        rows, columns = chosen // width, chosen % width
        x, y = ray_slopes(view, columns + 0.5, rows + 0.5)
        seen = torch.stack([x, y, torch.ones_like(x)], dim=1) * caster.depth(view)[rows, columns, None]
        points.append(seen @ camera_to_world[:3, :3].T + view.position)
        colors.append(pixels[rows, columns])

    write_points(folder / "sparse_pc.ply", (torch.cat(points), torch.cat(colors)))
    write_json(folder / "transforms.json", _lens(cameras[0]) | {"ply_file_path": "sparse_pc.ply", "frames": frames})


def _lens(view: View) -> dict[str, object]:
    (fl_x, _, cx), (_, fl_y, cy), _ = view.intrinsics.tolist()
    return {"camera_model": "OPENCV", "w": view.width, "h": view.height, "fl_x": fl_x, "fl_y": fl_y, "cx": cx, "cy": cy}


@exit_on_user_error()
def main() -> None:
    tyro.cli(write_sample_capture)

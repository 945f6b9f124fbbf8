"""Writing a model and its stills as a nerfstudio capture."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pycolmap
import torch
from scipy.spatial.transform import Rotation

from hires_splat.prepare.mapping import Model, posed_places
from hires_splat.prepare.stills import Still, StillFiles
from splat_core.capture.points import write_points
from splat_core.capture.viewpoints import up_of
from splat_core.files.json_files import write_json
from splat_core.view import View

TRANSFORMS = "transforms.json"
_POINTS = "sparse_pc.ply"
_TO_OPENGL = np.diag([1.0, -1, -1, 1])


def write_capture(folder: Path, model: Model, stills: Sequence[Still], files: StillFiles) -> None:
    """With z up. transforms.json comes last, so that a capture is whole if it is there."""
    places = sorted(posed_places(model))
    images, stills = [model.image(place + 1) for place in places], [stills[place] for place in places]
    poses = np.stack([np.vstack([image.cam_from_world().inverse().matrix(), [0, 0, 0, 1]]) for image in images])
    poses = poses @ _TO_OPENGL
    up = up_of([View.from_opengl(torch.from_numpy(pose[:3]).float(), torch.eye(3), 1, 1) for pose in poses])
    upright = np.eye(4)
    upright[:3, :3] = Rotation.align_vectors([0, 0, 1], up.numpy())[0].as_matrix()

    (folder / "images").mkdir(exist_ok=True)
    for still in stills:
        if files.kept(still).exists():
            files.kept(still).replace(folder / "images" / still.name)
    points = model.points3D.values()
    positions = np.array([point.xyz for point in points]) @ upright[:3, :3].T
    write_points(folder / _POINTS, (positions, np.array([point.color for point in points])))

    lenses = [_lens(model.camera(image.camera_id), still) for image, still in zip(images, stills, strict=True)]
    shared = lenses[0] if all(lens == lenses[0] for lens in lenses) else {}
    frames = [
        {"file_path": f"images/{still.name}", "transform_matrix": pose.tolist()} | ({} if shared else lens)
        for still, pose, lens in zip(stills, upright @ poses, lenses, strict=True)
    ]
    # Left to itself, nerfstudio would tip a scene that was filmed from above and from one side.
    header = {"camera_model": "OPENCV", "ply_file_path": _POINTS, "orientation_override": "none"}
    write_json(folder / TRANSFORMS, header | shared | {"frames": frames})


def _lens(camera: pycolmap.Camera, still: Still) -> dict[str, float]:
    """In the still's own pixels, which need not be square."""
    focal, cx, cy, k1 = camera.params.tolist()
    across, down = still.width / camera.width, still.height / camera.height
    sizes = {"w": still.width, "h": still.height, "fl_x": focal * across, "fl_y": focal * down}
    return sizes | {"cx": cx * across, "cy": cy * down, "k1": k1, "k2": 0.0, "p1": 0.0, "p2": 0.0}

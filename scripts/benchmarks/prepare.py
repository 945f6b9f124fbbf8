"""How much of a small, compressed clip `hires-splat prepare` poses, how well and how fast.

python -m scripts.benchmarks.prepare DATA/fox:180x320 DATA/plush:160x120
"""

import resource
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pycolmap
import tyro
from PIL import Image

from hires_splat.make.movies import write_movie
from hires_splat.prepare.video import Video
from splat_core.capture.listing import Listing, Poses
from splat_core.capture.transforms_json import read_transforms
from splat_core.files.json_files import read_json_object, write_json

CRF = 28


def rotation_errors(found: Poses, true: Poses) -> np.ndarray:
    """In degrees, after the similarity that best aligns the cameras' positions."""
    turn = pycolmap.estimate_sim3d(found[:, :3, 3], true[:, :3, 3]).rotation.matrix()
    traces = np.einsum("nij,nij->n", turn @ found[:, :3, :3], true[:, :3, :3])
    return np.degrees(np.arccos(np.clip((traces - 1) / 2, -1, 1)))


def listing_of(capture: Path) -> Listing:
    return read_transforms(capture / "transforms.json", "auto", with_points=False)


@dataclass
class Benchmark:
    clips: tyro.conf.Positional[list[str]]
    """Each is CAPTURE:WIDTHxHEIGHT. The capture's photos become the frames of an H.264 clip of that size."""
    length: int | None = None
    """Play the photos back and forth for this many frames."""
    train: bool = False
    """Also train on the clip's frames with the found poses and with the true ones, and score both on the originals.
    The clip must be a quarter of their size, and be posed whole."""
    peer: bool = False
    """Also run COLMAP with its defaults on every frame: exhaustive matching, and its faster, global mapper."""
    keep: Path | None = None
    """Leave the clips and captures in this folder."""

    def run(self) -> None:
        for clip in self.clips:
            capture, size = clip.rsplit(":", 1)
            width, height = map(int, size.split("x"))
            with tempfile.TemporaryDirectory() as scratch:
                folder = (self.keep or Path(scratch)) / f"{Path(capture).name}_{size}"
                print(f"{folder.name}: {self.measure(listing_of(Path(capture)), (width, height), folder)}", flush=True)
                if self.train:
                    train_and_score(Path(capture), folder)

    def measure(self, truth: Listing, size: tuple[int, int], folder: Path) -> str:
        there_and_back = [*range(len(truth.shots)), *range(len(truth.shots) - 2, 0, -1)]
        order = np.resize(there_and_back, self.length or len(truth.shots))
        photos = [np.array(Image.open(shot.path).resize(size, Image.Resampling.BICUBIC)) for shot in truth.shots]
        write_movie(folder / "clip.mp4", (photos[place] for place in order), CRF)

        if self.peer:
            print(f"COLMAP on {folder.name}: {colmap_defaults(folder / 'clip.mp4', truth.poses[order])}", flush=True)

        began, spent = time.perf_counter(), _cpu_seconds()
        failed = subprocess.call(["hires-splat", "prepare", folder / "clip.mp4", "--output", folder / "capture"])
        times = f"{time.perf_counter() - began:.0f} s, {_cpu_seconds() - spent:.0f} CPU s"
        if failed:
            return f"refused; {times}"
        found = listing_of(folder / "capture")
        return f"{_verdict(found.poses, truth.poses[order[[int(shot.path.stem) for shot in found.shots]]])}; {times}"


def colmap_defaults(clip: Path, true: Poses) -> str:
    """The time leaves out imports and decoding."""
    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
    with tempfile.TemporaryDirectory() as scratch:
        images, database = Path(scratch), Path(scratch) / "database.db"
        for number, frame in enumerate(Video(clip).frames()):
            frame.to_image().save(images / f"{number:06d}.png")
        began = time.process_time()
        pycolmap.extract_features(database, images, camera_mode=pycolmap.CameraMode.SINGLE)
        pycolmap.match_exhaustive(database)
        pycolmap.calibrate_view_graph(database)
        models = pycolmap.global_mapping(database, images, images / "models").values()
    spent = f"{time.process_time() - began:.0f} CPU s"
    if not models:
        return f"no model; {spent}"
    model = max(models, key=pycolmap.Reconstruction.num_reg_images)
    posed = [model.image(number) for number in model.reg_image_ids()]
    found = np.stack([image.cam_from_world().inverse().matrix() * [1, -1, -1, 1] for image in posed])
    return f"{_verdict(found, true[[int(Path(image.name).stem) for image in posed]])}; {spent}"


def _verdict(found: Poses, true: Poses) -> str:
    errors = rotation_errors(found, true)
    return f"{len(errors)} posed; error {np.median(errors):.2f}° median, {errors.max():.1f}° worst"


def train_and_score(original: Path, folder: Path) -> None:
    """Both get the same decoded frames. The true poses come with their own, better lens and points."""
    frames = listing_of(folder / "capture").shots
    for name, posed in {"found": folder / "capture", "true": original}.items():
        capture, content = folder / name, read_json_object(posed / "transforms.json")
        for subfolder in ("images", "images_4"):
            (capture / subfolder).mkdir(parents=True)
        content["frames"].sort(key=lambda entry: entry["file_path"])
        for entry, small, large in zip(content["frames"], frames, listing_of(original).shots, strict=True):
            shutil.copy(small.path, capture / "images_4")
            Image.open(large.path).save(capture / "images" / small.path.name, compress_level=1)
            entry["file_path"] = f"images/{small.path.name}"
        shutil.copy(posed / content["ply_file_path"], capture)
        write_json(capture / "transforms.json", content)
        options = ["--data", capture, "--output-dir", folder / "runs", "--timestamp", "run", "--vis", "tensorboard"]
        training = ["ns-train", "splatsure", *options, "nerfstudio-data", "--downscale-factor", "4"]
        subprocess.run(training, check=True, stdout=subprocess.DEVNULL)
        print(f"With the {name} poses:", flush=True)
        run = folder / "runs" / name / "splatsure" / "run"
        subprocess.run(["hires-splat", "score", run, capture, "--no-lpips", "--downscale-factor", "1"], check=True)


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    tyro.cli(Benchmark).run()

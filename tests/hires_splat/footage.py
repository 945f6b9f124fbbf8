"""Clips for the tests. The ffmpeg program writes them, and is the witness for how they should look."""

import functools
import subprocess

import numpy as np

from scripts.benchmarks.prepare import listing_of, rotation_errors
from scripts.sample_clip import sample_frames, still_life_walk

COUNT, WIDTH, HEIGHT = 14, 128, 96
TRUE_FOCAL = still_life_walk(1, WIDTH, HEIGHT)[0].intrinsics[0, 0].item()
LOSSLESS = ("-c:v", "libx264", "-qp", 0, "-pix_fmt", "yuv444p")
COMPRESSED = ("-c:v", "libx264", "-crf", 20, "-pix_fmt", "yuv420p")


@functools.cache
def walk():
    return np.stack(list(sample_frames(COUNT, WIDTH, HEIGHT)))


def ffmpeg(*words, data=None):
    command = ["ffmpeg", "-v", "error", "-y", *map(str, words)]
    return subprocess.run(command, input=data or b"", check=True, stdout=subprocess.PIPE).stdout


def write_clip(path, frames, *options):
    frames = np.asarray(frames)
    raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{frames.shape[2]}x{frames.shape[1]}", "-r", 10]
    ffmpeg(*raw, "-i", "-", *(options or COMPRESSED), path, data=frames.tobytes())
    return path


def sliding(count, step, size=64):
    """A window that moves across one picture, `step` pixels a frame."""
    return [walk()[COUNT // 2, 16 : 16 + size, left : left + size] for left in range(0, count * step, step)]


def pose_errors(capture):
    """Of a capture whose files start with their frame's number."""
    found, views = listing_of(capture), still_life_walk(COUNT, WIDTH, HEIGHT)
    true = np.stack([view.world_to_camera.inverse().double().numpy() * [1, -1, -1, 1] for view in views])
    return rotation_errors(found.poses, true[[int(shot.path.stem.split("_")[0]) for shot in found.shots]])


def psnr(a, b):
    return 10 * np.log10(255**2 / max(np.square(np.asarray(a, float) - b).mean(), 1e-6))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

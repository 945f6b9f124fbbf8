"""A folder of captures as a data set."""

from collections.abc import Callable
from pathlib import Path

from rosplat_ns.data.collection import Collection, Recent
from rosplat_ns.data.sample import Sample
from rosplat_ns.data.scene import ScenePhotos, Sizing
from rosplat_ns.data.stream import OPEN_GROUPS, Request, UnsuitableSample, unsuitable_on_error
from splat_core.cache import BudgetCache
from splat_core.host.capture import Capture

MARKS = ("transforms.json", "transforms_train.json", "colmap/sparse", "sparse")
SEARCH_DEPTH = 3
HOLD_OUT_EVERY = 8
SAMPLES_PER_VISIT = 16
"""Parsing a capture costs more than drawing from it."""


def find_captures(folder: Path, depth: int = SEARCH_DEPTH) -> list[Path]:
    """The folder itself if it is a capture; otherwise those below it."""
    if any((folder / mark).exists() for mark in MARKS):
        return [folder]
    children = sorted(folder.glob("[!.]*")) if depth and folder.is_dir() else []
    return [capture for child in children if child.is_dir() for capture in find_captures(child, depth - 1)]


def scene_of(capture: Capture, sizing: Sizing, cache: BudgetCache, in_training_set: bool = False) -> ScenePhotos:
    """In a training set it lends all its photos, and is open too briefly to repay a check of its near limit."""
    frames = capture.train + capture.held_out if in_training_set else capture.train
    points = None if capture.points is None else capture.points[0]
    return ScenePhotos(frames, sizing, cache, points, check_near=not in_training_set)


class CaptureFolder(Collection):
    """Some captures are held out whole; the others train with all of their photos."""

    def __init__(
        self, captures: list[Path], held_out: list[Path], load: Callable[[Path], Capture], cache_bytes: int
    ) -> None:
        self.held_out = [str(path) for path in held_out]
        self.groups = [[str(path)] * SAMPLES_PER_VISIT for path in sorted(set(captures) - set(held_out))]
        self._load, self._cache_bytes = load, cache_bytes // OPEN_GROUPS
        self._scenes = Recent(self._open, OPEN_GROUPS)

    def draw(self, name: str, request: Request) -> Sample:
        scene = self._scenes.get(name)
        if len(scene.frames) < 3:
            raise UnsuitableSample(f"{name} has fewer than 3 photos: 2 inputs and a target.")
        return scene.draw(request.inputs, request.targets, request.generator)

    def evaluation_samples(self, name: str) -> list[Sample]:
        with unsuitable_on_error():
            capture = self._load(Path(name))
            scene = scene_of(capture, self.sizing, BudgetCache(self._cache_bytes))
            targets = [(frame.view(), frame.read()) for frame in capture.held_out]
            return [Sample(scene.nearest(view, scene.nearest_count()), [(view, pixels)]) for view, pixels in targets]

    def _open(self, name: str) -> ScenePhotos:
        return scene_of(self._load(Path(name)), self.sizing, BudgetCache(self._cache_bytes), in_training_set=True)

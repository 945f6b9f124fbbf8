"""RealEstate10K or DL3DV chunks as a data set, sampled as DepthSplat samples them."""

import itertools
from dataclasses import replace
from pathlib import Path

import torch
from jaxtyping import Float
from nerfstudio.cameras.camera_utils import auto_orient_and_center_poses
from nerfstudio.data.dataparsers.base_dataparser import DataparserOutputs
from torch import Tensor

from rosplat_ns.data.captures import HOLD_OUT_EVERY
from rosplat_ns.data.chunk_files import ChunkFrame, Clip, read_chunk, read_chunk_index, read_evaluation_index
from rosplat_ns.data.collection import Collection, Recent
from rosplat_ns.data.options import ChunkConfig, SamplingConfig
from rosplat_ns.data.sample import Sample
from rosplat_ns.data.scene import ScenePhotos, read_at
from rosplat_ns.data.stream import ATTEMPTS, OPEN_GROUPS, Request, UnsuitableSample, unsuitable_on_error
from splat_core.cache import BudgetCache, preload
from splat_core.capture.placement import Placement
from splat_core.capture.transforms_json import SPLITS
from splat_core.errors import UserError
from splat_core.host.capture import Capture
from splat_core.host.dataset import cameras_of
from splat_core.stored.record import CaptureRecord

SAMPLE_CACHE_BYTES = 2**28


def holds_chunks(folder: Path) -> bool:
    return any((folder / split / "index.json").exists() for split in ("train", "test"))


def draw_frames(
    positions: Float[Tensor, "frames 3"], config: ChunkConfig, request: Request
) -> tuple[list[int], list[int]]:
    """Inputs spread over a stretch of the clip, and targets among the frames between them."""
    progress = min(1.0, request.step / config.gap_steps) if config.gap_steps > 0 else 1.0
    least, most = (
        max(request.inputs, int(first + progress * (last - first)) // (request.most_inputs // request.inputs))
        for first, last in zip(config.first_gap, config.last_gap, strict=True)
    )
    if len(positions) <= least:
        raise UnsuitableSample(f"A clip of {len(positions)} frames is too short. Lower chunks.first-gap and last-gap.")
    gap = int(torch.randint(least, min(most, len(positions) - 1) + 1, (), generator=request.generator))
    start = int(torch.randint(len(positions) - gap, (), generator=request.generator))
    inputs = [0, gap] if request.inputs == 2 else _farthest_points(positions[start : start + gap + 1], request.inputs)
    targets = [place for place in torch.randperm(gap + 1, generator=request.generator).tolist() if place not in inputs]
    return sorted(start + place for place in inputs), sorted(start + place for place in targets[: request.targets])


def _farthest_points(positions: Float[Tensor, "frames 3"], count: int) -> list[int]:
    chosen = [int((positions - positions.mean(0)).norm(dim=1).argmax())]
    while len(chosen) < count:
        distances = (positions[:, None] - positions[chosen]).norm(dim=2).amin(1)
        distances[chosen] = -1
        chosen.append(int(distances.argmax()))
    return chosen


class ChunkFolder(Collection):
    """`train/` is trained on and `test/` held out."""

    def __init__(self, root: Path, config: ChunkConfig, sampling: SamplingConfig) -> None:
        self.config, self.sampling = config, sampling
        self._train, self._test = read_chunk_index(root / "train"), read_chunk_index(root / "test")
        if not self._train and not self._test:
            raise UserError(f"None of the chunks that the index.json files in {root} name is there.")
        self.groups = [list(keys) for _, keys in itertools.groupby(self._train, self._train.get)]
        self._index = None if config.evaluation_index is None else read_evaluation_index(config.evaluation_index)
        self.held_out = [key for key in self._test if self._index is None or key in self._index]
        if self._index is not None and not self.held_out:
            raise UserError(f"{config.evaluation_index} names no scene of {root / 'test'}. Is it this data set's?")
        self._chunks = Recent(read_chunk, OPEN_GROUPS + 1)

    def shown_capture(self) -> Capture:
        """For the viewer, ns-render and ns-export: the first whole scene, and a held-out one if there is any."""
        candidates = [(self._test, key) for key in self.held_out] + [(self._train, key) for key in self._train]
        for chunks, key in candidates[:ATTEMPTS]:
            try:
                return self._capture_of(self._clip(chunks, key))
            except UserError as error:
                reason = error
        raise UserError(f"None of the first scenes can be used. The last: {reason}")

    def _capture_of(self, clip: Clip) -> Capture:
        frames = clip.frames(range(len(clip.images)), self.config.crop)
        if len(frames) < 3:
            raise UserError(f"{clip.path} has fewer than 3 frames.")
        if all(frame.camera_to_world[:, 3].equal(frames[0].camera_to_world[:, 3]) for frame in frames):
            raise UserError(f"{clip.path} has no baseline.")
        preload(ChunkFrame.read, frames)
        # Upright for the viewer, but still in the data set's units.
        poses = torch.stack([torch.cat([frame.camera_to_world, torch.eye(4)[3:]]) for frame in frames])
        poses, transform = auto_orient_and_center_poses(poses)
        frames = [replace(frame, camera_to_world=pose) for frame, pose in zip(frames, poses, strict=True)]
        train = [frame for place, frame in enumerate(frames) if place % HOLD_OUT_EVERY]
        parsed = DataparserOutputs(
            [frame.path for frame in train], cameras_of(train, 1), metadata={}, dataparser_transform=transform
        )
        held_out, rotation = frames[::HOLD_OUT_EVERY], transform[:, :3].double().numpy()
        split = {
            part: [frame.name for frame in each] for part, each in zip(SPLITS, (train, held_out, held_out), strict=True)
        }
        placement = Placement(rotation, -transform[:, 3].numpy() @ rotation, 1.0)
        record = CaptureRecord(placement, split, {frame.name: frame.camera_to_world for frame in frames}, 1, None)
        return Capture(train, held_out, None, parsed, record)

    def draw(self, name: str, request: Request) -> Sample:
        clip = self._clip(self._train, name)
        mirrored = self.config.mirror and bool(torch.rand((), generator=request.generator) < 0.5)
        return self._sample(clip, *draw_frames(clip.positions, self.config, request), mirrored, shrink_targets=True)

    def evaluation_samples(self, name: str) -> list[Sample]:
        clip = self._clip(self._test, name)
        if self._index is None:
            views, generator = self.sampling.views[1], torch.Generator().manual_seed(0)
            request = Request(views, self.sampling.targets, views, self.config.gap_steps, generator)
            return [self._sample(clip, *draw_frames(clip.positions, self.config, request))]
        inputs, targets = self._index[name]
        if len(inputs) < 2 or not all(0 <= index < len(clip.images) for index in inputs + targets):
            raise UserError(
                f"{self.config.evaluation_index}: {name} needs at least 2 context frames, and all frames from 0 to "
                f"{len(clip.images) - 1}. Is the index this data set's?"
            )
        return [self._sample(clip, inputs, targets)]

    @unsuitable_on_error()
    def _clip(self, chunks: dict[str, Path], key: str) -> Clip:
        clips = self._chunks.get(chunks[key])
        if key not in clips:
            raise UserError(f"{chunks[key]} lacks the scene {key}, which index.json places there. Rebuild the index.")
        clips[key].check_cameras()
        return clips[key]

    @unsuitable_on_error()
    def _sample(
        self, clip: Clip, inputs: list[int], targets: list[int], mirrored: bool = False, shrink_targets: bool = False
    ) -> Sample:
        shown, hidden = (clip.frames(indices, self.config.crop, mirrored) for indices in (inputs, targets))
        cache = BudgetCache(SAMPLE_CACHE_BYTES)
        scene = ScenePhotos(shown, self.sizing, cache, fixed_range=self.config.depth_range, check_near=False)
        size = scene.size if shrink_targets else shown[0].size
        truths = [(frame.view().resized(*size), read_at(frame, size)) for frame in hidden]
        return Sample(scene.inputs(range(len(shown))), truths)

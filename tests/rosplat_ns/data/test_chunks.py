"""Reading and sampling RealEstate10K and DL3DV chunks."""

import json
from collections import Counter

import pytest
import torch

from rosplat_ns.data import chunks
from rosplat_ns.data.chunk_files import read_chunk
from rosplat_ns.data.chunks import ChunkFolder, draw_frames
from rosplat_ns.data.options import ChunkConfig, InputConfig, SamplingConfig
from rosplat_ns.data.scene import Sizing
from rosplat_ns.data.stream import OPEN_GROUPS, Request, SampleStream
from splat_core.errors import UserError
from tests.rosplat_ns.wall import clip, wall_colors, write_chunks


def open_stream(root, **options):
    sampling = SamplingConfig(views=(2, 4))
    folder = ChunkFolder(root, ChunkConfig(first_gap=(4, 6), last_gap=(4, 6), depth_range=(2, 8), **options), sampling)
    folder.sizing = Sizing(InputConfig(), 1)
    return SampleStream(folder, sampling, seed=1)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("crop", [None, (24, 24), (33, 61), (48, 48)])
def test_cropped_and_mirrored_frames_show_what_their_cameras_see(tmp_path, crop, mirrored):
    write_chunks(tmp_path / "train", [[clip("a", frames=6)]])
    (frame,) = read_chunk(tmp_path / "train/000000.torch")["a"].frames([5], crop, mirrored)
    view = frame.view()
    assert (view.height, view.width) == (crop or (36, 64)) and view.world_to_camera.det() > 0
    mirror = torch.tensor([-1.0 if mirrored else 1.0, 1, 1, 1]).diag()
    expected = wall_colors(view.world_to_camera @ mirror, view.intrinsics, view.width, view.height)
    assert (frame.read().rgb / 255 - expected).abs().mean() < 0.003


def test_gaps_widen_and_targets_lie_between_the_inputs():
    positions, generator = torch.arange(200.0)[:, None] * torch.ones(3), torch.Generator().manual_seed(0)
    for step, inputs, most_inputs, gaps in [
        (0, 2, 2, (25, 45)),
        (15_000, 2, 2, (35, 90)),
        (99_000, 2, 2, (45, 135)),
        (0, 3, 6, (12, 22)),
    ]:
        spans = []
        for _ in range(100):
            shown, hidden = draw_frames(positions, ChunkConfig(), Request(inputs, 4, most_inputs, step, generator))
            assert len(set(shown)) == inputs and len(set(hidden) - set(shown)) == 4
            assert shown[0] < hidden[0] and hidden[-1] < shown[-1]
            spans.append(shown[-1] - shown[0])
        assert gaps[0] <= min(spans) < gaps[0] + 5 and gaps[1] - 5 < max(spans) <= gaps[1]


def test_an_epoch_visits_every_scene_once_and_opens_every_chunk_once(tmp_path, monkeypatch):
    scene, count = clip("", frames=8), 2 * OPEN_GROUPS + 3
    write_chunks(tmp_path / "train", [[scene | {"key": f"{a}-{b}"} for b in range(3)] for a in range(count)])
    opened, drawn = [], []
    monkeypatch.setattr(chunks, "read_chunk", lambda path: opened.append(path) or read_chunk(path))
    stream = open_stream(tmp_path)
    draw = stream.source.draw
    monkeypatch.setattr(stream.source, "draw", lambda name, request: drawn.append(name) or draw(name, request))
    views = Counter(len(sample.inputs.images) for sample in stream.read(range(3 * count)))
    assert len(set(drawn)) == len(drawn) == 3 * count and len(opened) == count and set(views) == {2, 3, 4}
    assert stream.source._chunks.get.cache_info().currsize <= OPEN_GROUPS + 1


def test_short_wide_and_motionless_clips_are_passed_over(tmp_path):
    unusable = [clip("short", frames=2), clip("wide", focal=0.3), clip("still", step=0)]
    write_chunks(tmp_path / "some/train", [[*unusable, clip("good", focal=1.25)]])
    assert {float(sample.inputs.intrinsics[0, 0, 0]) for sample in open_stream(tmp_path / "some").read(range(4))} == {
        80
    }
    write_chunks(tmp_path / "none/train", [unusable[2:]])
    with pytest.raises(UserError, match="unusable.*no baseline"):
        open_stream(tmp_path / "none")[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"url": ChunkConfig()}, "000000.torch cannot be read.*plain tensors"),
        ({"cameras": torch.zeros(20, 12)}, "000000.torch is not a list of scenes"),
        ({"images": [torch.zeros(9, dtype=torch.uint8)] * 20}, "000000.torch/a/.*cannot be decoded"),
    ],
)
def test_a_bad_chunk_is_named(tmp_path, change, message):
    write_chunks(tmp_path / "train", [[clip("a") | change]])
    with pytest.raises(UserError, match=message):
        open_stream(tmp_path)[0]


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ({"b": {"context": [0, 5], "target": [2]}}, "names no scene"),
        ({"a": {"context": [0, 50], "target": [2]}}, "frames from 0 to 19"),
        ({"a": "000000.torch"}, '"context" and "target"'),
    ],
)
def test_a_wrong_evaluation_index_is_named(tmp_path, index, message):
    write_chunks(tmp_path / "test", [[clip("a")]])
    (tmp_path / "mine.json").write_text(json.dumps(index))
    with pytest.raises(UserError, match=f"mine.json.*{message}"):
        open_stream(tmp_path, evaluation_index=tmp_path / "mine.json").source.evaluation_samples("a")

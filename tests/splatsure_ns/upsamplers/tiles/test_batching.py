"""Crops of several photos go through the network together. A CPU stands in for the GPU."""

from dataclasses import replace

import pytest
import spandrel
import torch

from splat_core.errors import UserError
from splatsure_ns.upsamplers.tiles.batching import Batcher
from splatsure_ns.upsamplers.tiles.painting import Crop
from splatsure_ns.upsamplers.tiles.tiling import Span, Tile
from tests.splatsure_ns.upsamplers.helpers import (
    compact_network,
    levels_apart,
    make_photo,
    run_whole,
    upsample_photos,
    with_room_for_batches,
    write_compact,
)

PHOTOS = [make_photo(seed, 16, 24) for seed in range(7)]


@pytest.fixture(autouse=True)
def no_garbage_collection(monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: None)  # It would take longer than these tests.


def watch(monkeypatch, fault=lambda batches: None):
    """The size of each batch that the model is given. It raises what `fault` makes of those so far."""
    batches, call = [], spandrel.ImageModelDescriptor.__call__

    def watched(model, images):
        batches.append(len(images))
        if error := fault(batches):
            raise error
        return call(model, images)

    monkeypatch.setattr(spandrel.ImageModelDescriptor, "__call__", watched)
    return batches


def assert_whole(images, photos, factor=4, passes=1):
    for image, photo in zip(images, photos, strict=True):
        assert levels_apart(image.pixels, run_whole(compact_network(factor), photo.pixels, passes)) <= 1


@pytest.mark.parametrize(("factor", "passes"), [(4, 1), (2, 2)])
def test_batches_span_photos_of_mixed_sizes_and_twins(config, tmp_path, monkeypatch, device, factor, passes):
    if device.type == "cpu":
        with_room_for_batches(monkeypatch)
    photos, batches = [*PHOTOS[:3], make_photo(), PHOTOS[2], make_photo(1), PHOTOS[3]], watch(monkeypatch)
    config = replace(config, name=write_compact(tmp_path / "other.pth", factor), tile_size=48)
    assert_whole(upsample_photos(config, photos, 4, device=device), photos, factor, passes)
    assert max(batches) > 2


def test_a_cpu_takes_one_crop_at_a_time(config, monkeypatch):
    batches = watch(monkeypatch)
    upsample_photos(config, PHOTOS, 4)
    assert batches == [1] * 7


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")])
def test_a_batch_that_runs_out_of_memory_is_halved_for_good(config, monkeypatch, error):
    with_room_for_batches(monkeypatch)
    batches = watch(monkeypatch, lambda batches: batches[-1] > 3 and error)
    photos = [*PHOTOS, *(make_photo(seed, 16, 24) for seed in range(7, 13))]
    assert_whole(upsample_photos(config, photos, 4), photos)
    assert batches == [1, 12, 6, 3, 3, 3, 3]


def test_a_single_crop_that_does_not_fit_gets_smaller_tiles_until_there_are_none(config, monkeypatch, capsys):
    failures = [torch.OutOfMemoryError()] * 2
    watch(monkeypatch, lambda _: failures and failures.pop())
    assert_whole(upsample_photos(config, PHOTOS, 4), PHOTOS)
    assert "tiles of 64 px" in capsys.readouterr().out
    failures += [torch.OutOfMemoryError()] * 9
    with pytest.raises(UserError, match="(?s)even on its smallest tile.*builtin"):
        upsample_photos(config, [make_photo(99, 16, 24)], 4)


def test_an_interruption_loses_only_the_batch_in_hand(config, monkeypatch):
    with_room_for_batches(monkeypatch)
    monkeypatch.setattr("splatsure_ns.upsamplers.tiles.batching._MOST_CROPS", 3)
    batches = watch(monkeypatch, lambda batches: len(batches) == 3 and KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        upsample_photos(config, PHOTOS, 4)
    assert_whole(upsample_photos(config, PHOTOS, 4), PHOTOS)
    assert batches == [1, 3, 3, 1, 2]


def test_cudnn_tunes_nothing_for_the_upsampler_and_keeps_its_settings(config, monkeypatch):
    cudnn, seen = torch.backends.cudnn, []
    monkeypatch.setattr(cudnn, "benchmark", True)
    monkeypatch.setattr(cudnn, "deterministic", True)
    watch(monkeypatch, lambda _: seen.append((cudnn.benchmark, cudnn.enabled, cudnn.deterministic)) or UserError())
    with pytest.raises(UserError):
        upsample_photos(config, PHOTOS, 4)
    assert seen == [(False, True, True)] and cudnn.benchmark


@pytest.mark.parametrize(("total", "least", "most"), [(10, 1, 1), (20, 4, 8), (80, 16, 16)])
def test_batches_grow_into_the_free_memory_and_no_further(monkeypatch, total, least, most):
    """In GB: the weights hold 3, a batch takes 4 and 1.5 for each crop, and torch keeps what it has once had."""
    peaks, sizes = [3.0], []
    monkeypatch.setattr("torch.cuda.memory_allocated", lambda _: 3e9)
    monkeypatch.setattr("torch.cuda.max_memory_allocated", lambda _: max(peaks) * 1e9)
    monkeypatch.setattr("torch.cuda.memory_reserved", lambda _: max(peaks) * 1e9)
    monkeypatch.setattr("torch.cuda.get_per_process_memory_fraction", lambda _: 1.0)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda _: ((total - max(peaks)) * 1e9, total * 1e9))

    def enlarge(crops):
        sizes.append(len(crops))
        peaks.append(3 + 4 + 1.5 * len(crops))
        return crops

    batcher, span = Batcher(torch.device("cuda")), Span(range(256), range(256))
    for _ in range(6):
        batcher.run(enlarge, (Crop(str(photo), Tile(span, span), None) for photo in range(99)))
    assert sizes == sorted(sizes) and sizes[0] == 1 and least <= sizes[-1] <= most and max(peaks) < total

"""What the Triton backend's lists of tile entries must survive: too little room, and very large images."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from splat_core.gaussians import Gaussians
from splat_core.render import RenderOptions, render
from splat_core.render.capacity import Capacity
from splat_core.view import View
from tests.conftest import needs_triton
from tests.splat_core.render.dense import dense_render, some_gaussians, some_view
from tests.splat_core.render.test_render import assert_near, count_for, leaves, view_for, weighted_sum


@pytest.mark.parametrize("share", [0.0, 0.4, 0.99, 1.0])
def test_no_entry_is_lost_when_the_lists_are_too_short(triton_backend, share):
    scene, view, device = (
        some_gaussians(count_for(triton_backend), size=0.5),
        view_for(triton_backend),
        triton_backend.device,
    )
    ours, theirs = leaves(scene), leaves(scene)
    options = RenderOptions(capacity=SimpleNamespace(entries=lambda _, needed: int(share * int(needed))))
    images = (
        render(ours.map(lambda field: field.to(device)), view.to(device), options).color,
        dense_render(theirs, view)[0],
    )
    for image in images:
        weighted_sum([image]).backward()
    assert_near(*images, tolerance=2e-4)
    assert_near(ours.means.grad, theirs.means.grad)


def test_a_tile_walks_no_more_of_the_tail_than_its_share_and_then_teaches_nothing(triton_backend, monkeypatch):
    scene, view, device = some_gaussians(30, size=0.5), some_view(21, 8), triton_backend.device
    monkeypatch.setattr("splat_core.render.gpu.tiling._MOST_TAIL_VISITS", 3 * 10)  # Ten splats for each of three tiles.
    ours, no_room = leaves(scene), RenderOptions(capacity=SimpleNamespace(entries=lambda *_: 0))
    rendering = render(ours.map(lambda field: field.to(device)), view.to(device), no_room)
    depths = torch.where(rendering.footprints.radii.cpu() > 0, view.project(scene.means)[1], torch.inf)
    assert depths.isfinite().sum() > 15
    assert_near(rendering.color, dense_render(scene[depths.argsort()[:10]], view)[0], tolerance=2e-4)
    weighted_sum([rendering.color]).backward()
    assert not ours.means.grad.any()


@needs_triton
@pytest.mark.parametrize("at_once", [1, 7, 50, 99, 100])
def test_entries_sorted_in_parts_come_out_as_from_one_stable_sort(device, monkeypatch, at_once):
    from splat_core.render.gpu import tiling

    monkeypatch.setattr(tiling, "SORTED_AT_ONCE", at_once)
    keys = torch.tensor([0, 2, 3, 7, 9], dtype=torch.int16)[torch.randint(5, (100,))]  # 9 is past the last tile.
    owners, entries = (
        torch.arange(100, dtype=torch.int32, device=device),
        torch.full((100,), -1, dtype=torch.int32).to(device),
    )
    starts = tiling._sort_by_tile(keys.to(device, copy=True), owners, 9, entries)
    assert entries.tolist() == sorted(range(100), key=keys.tolist().__getitem__)
    assert starts.tolist() == [int((keys < key).sum()) for key in range(10)] and starts.dtype == torch.int32


def test_a_capacity_waits_at_first_and_then_follows_what_renders_need():
    capacity = Capacity(patience=2)

    def room(needed, size=(4, 3)):
        return capacity.entries(size, torch.tensor(needed))

    assert [room(100_000), room(50), capacity.waits] == [100_000, 50, 2]
    settled = room(10)
    assert 110_000 < settled < 200_000 and not capacity.is_tight()
    assert room(500_000) == settled and capacity.waits == 2 and capacity.is_tight()
    capacity.refit(growth=2.0, ends_round=False)
    assert room(10) > 1_100_000 and not capacity.is_tight()
    capacity.refit(growth=0.5, ends_round=True)
    assert room(1000) > 1_100_000
    capacity.refit(growth=1.0, ends_round=True)
    assert 1100 < room(10) < 10_000 and room(7, size=(8, 6)) == 7


def only_the_last_tiles(monkeypatch, count):
    """The interpreter would take an hour over the empty ones."""
    from triton.runtime.interpreter import interpreter_builder

    from splat_core.render.gpu import composite

    def shortened(kernel):
        def launch(programs, *arguments):
            with monkeypatch.context() as patch:
                patch.setattr(interpreter_builder, "set_grid_idx", lambda x, *_: move(programs - 1 - x))
                kernel(count, *arguments)

        return launch

    def move(tile):
        interpreter_builder.grid_idx = tile, 0, 0

    monkeypatch.setattr(composite, "composite", shortened(composite.composite))


def test_the_far_corner_of_an_image_past_8k_is_drawn(triton_backend, monkeypatch):
    if triton_backend.is_slow:
        only_the_last_tiles(monkeypatch, 3)
    width, height, device = 8445, 4320, triton_backend.device
    scene = some_gaussians(20, size=0.1)
    scene = replace(scene, means=(torch.rand(20, 3) - 0.5) * torch.tensor([3.0, 1, 1]))
    small = some_view(21, 8)
    shift = torch.tensor([[0, 0, width - 21.0], [0, 0, height - 8], [0, 0, 0]])
    large = View(small.world_to_camera, small.intrinsics + shift, width, height)
    corner = render(scene.map(lambda field: field.to(device)), large.to(device)).color[-8:, -21:]
    assert_near(corner, dense_render(scene, small)[0], tolerance=5e-3)  # Centres out there are rounded to 1/1000 px.


def test_more_entries_than_32_bits_can_count_are_counted(triton_backend, monkeypatch):
    """Each of these veils covers all 518,400 tiles."""
    if triton_backend.is_slow:
        only_the_last_tiles(monkeypatch, 1)
    count, needs = 4200, []
    ones = torch.ones(count, 3, device=triton_backend.device)
    veils = Gaussians(0 * ones, ones[:, [0, 0, 0, 0]], 1e3 * ones, 0.5 * ones[:, 0], ones)
    capacity = SimpleNamespace(entries=lambda _, needed: needs.append(int(needed)) or 100)
    alpha = render(veils, some_view(7680, 4320).to(ones.device), RenderOptions(capacity=capacity)).alpha[-1, -1]
    assert needs == [count * 960 * 540] and alpha.item() == pytest.approx(1 - 0.5**13, abs=1e-5)

"""The count that plans go by, held to what the Triton backend allocates."""

import pytest

from tests.splatsure_ns.training.allocations import SHAPES, peak_bytes


@pytest.mark.parametrize("shape", SHAPES)
def test_the_count_is_over_the_real_peak_but_not_far(gpu, tmp_path, monkeypatch, shape):
    for owner in ("splat_core.render.gpu.tiling", "splatsure_ns.training.footprint"):
        monkeypatch.setattr(f"{owner}.SORTED_AT_ONCE", 2**17)  # As small beside these shapes as beside real ones.

    def begin():
        gpu.allocate_as_triton()
        gpu.memory.peak = gpu.memory.held

    ratio = peak_bytes(tmp_path, monkeypatch, SHAPES[shape], begin) / SHAPES[shape].peak_bytes
    assert 0.7 < ratio <= 1

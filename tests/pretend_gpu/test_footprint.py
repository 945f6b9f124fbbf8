"""The count that plans go by, held to what the Triton backend allocates."""

import pytest

from tests.splatsure_ns.training.allocations import SHAPES, counted_and_peak


@pytest.mark.parametrize(("shape", "fused"), [*((shape, True) for shape in SHAPES), ("many Gaussians", False)])
def test_the_count_is_over_the_real_peak_but_not_far(gpu, tmp_path, monkeypatch, shape, fused):
    def begin():
        gpu.allocate_as_triton()
        gpu.memory.peak = gpu.memory.held

    counted, peak = counted_and_peak(tmp_path, monkeypatch, *SHAPES[shape], fused, begin)
    print("RATIO", shape, fused, counted, peak)
    assert 0.7 * counted < peak <= counted

from dataclasses import replace

import pytest
import torch

from splat_core.ply import read_ply, write_ply
from splat_core.render import render
from tests.splat_core.render.dense import some_gaussians, some_view


@pytest.mark.parametrize("sh_degree", [None, 0, 3])
def test_a_scene_looks_the_same_from_its_file(tmp_path, sh_degree):
    scene = some_gaussians(sh_degree=sh_degree, max_opacity=0.99)
    write_ply(tmp_path / "a.ply", scene)
    ours, theirs = (render(gaussians, some_view()).color for gaussians in (read_ply(tmp_path / "a.ply"), scene))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_only_the_broken_gaussian_is_left_out(tmp_path):
    scene = some_gaussians(5)
    write_ply(tmp_path / "a.ply", replace(scene, means=scene.means.index_fill(0, torch.tensor(2), torch.nan)))
    assert torch.equal(read_ply(tmp_path / "a.ply").means, scene.means[[0, 1, 3, 4]])

"""What a run does where its budget is far below what the photos could support."""

from dataclasses import replace

import pytest
import torch

from splatsure_ns.training import course, thrift
from splatsure_ns.training.stages import Stage
from tests.splatsure_ns.runs import configure, train


def test_needles_are_blunted_and_discs_stay_flat():
    scales = torch.tensor([[1.0, 100, 0.5], [1, 1, 0.001], [1, 19, 1]])
    parameters = torch.nn.ParameterDict({"scales": scales.log()})
    thrift.blunt_needles(parameters)
    torch.testing.assert_close(parameters["scales"].exp(), torch.tensor([[1.0, 20, 0.5], [1, 1, 0.001], [1, 19, 1]]))


def test_a_scarce_budget_is_filled_and_what_no_photo_sees_gives_up_its_place(tiny_capture, tmp_path, monkeypatch):
    def with_strays(*arguments):
        scene = whole_scene(*arguments)[:400]
        scene.means[:100] = torch.tensor([0, 0, 50.0])
        return replace(scene, opacities=torch.full((400,), 0.5))

    whole_scene = course.starting_scene
    monkeypatch.setattr(course, "starting_scene", with_strays)
    options = {"model__start": "points", "model__lr_fraction": 1.0, "model__refine_every": 10}
    options |= {"model__max_gaussians": 800, "model__surface_prior": False, "model__densify_grad_thresh": 0.02}
    model = train(configure(tiny_capture, tmp_path, 100, **options)).model
    assert model.num_points == 800 and model.means[:, 2].max() < 40


@pytest.mark.parametrize("side", [200, 768, 4000])
def test_centres_hurry_less_in_larger_photos_but_never_go_slower_than_splatfacto_s(side):
    short, full = Stage(0, 1500, True), Stage(0, 30_000, True)
    assert 1 <= short.rate_factor("means", 0, photo_side=side) < short.rate_factor("means", 0, photo_side=160) == 3
    assert full.rate_factor("means", 0, photo_side=side) == 1

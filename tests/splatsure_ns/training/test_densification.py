import math

import pytest
import torch

from splatsure_ns.config import SplatsureModelConfig
from splatsure_ns.training.densification import Densifier, Refinement
from splatsure_ns.training.schedule import RefinementSchedule
from splatsure_ns.training.stages import Stage, Stages


def test_densification_spends_its_budget_on_the_largest_gradients(device):
    values = {
        "means": torch.arange(6.0)[:, None].repeat(1, 3),
        "scales": torch.tensor([1e-3, 1e-3, 0.1, 1e-3, 1e-3, 1e-3]).log()[:, None].repeat(1, 3),
        "quats": torch.ones(6, 4),
        "opacities": torch.tensor([[2.0], [2], [2], [-9], [2], [2]]),
    }
    parameters = torch.nn.ParameterDict(values).to(device)
    optimizers = {name: torch.optim.Adam([parameter], fused=True) for name, parameter in parameters.items()}
    densifier = Densifier()
    densifier.reset(parameters["means"])
    densifier.gradient_sums += torch.tensor([0.0, 3, 4, 9, 2, 9], device=device)
    parameters["means"].data[5] = torch.nan
    densifier.refine(parameters, optimizers, Refinement(1.0, 0.01, 1.0, 0.1, 1.0, 1.0, budget=6))
    assert parameters["means"][:, 0].round().sort().values.tolist() == [0, 1, 1, 2, 2, 4]
    assert parameters["scales"].exp().max().item() == pytest.approx(0.1 / 1.6)
    assert all(optimizers[name].param_groups[0]["params"][0] is parameters[name] for name in values)


def test_a_full_length_stage_keeps_splatfactos_schedule():
    stage = Stages(30_000, 60_000).at(40_000)
    assert stage.scaled(500) == 500 and stage.progress(45_000) == 0.5
    assert {stage.rate_factor(group, 40_000) for group in ("means", "scales", "opacities")} == {1}


def events(steps, views, recipe="default", resets=30, **changes):
    """The rule of each round, and the steps that reset opacities."""
    config = SplatsureModelConfig(recipe=recipe, reset_alpha_every=resets)
    config.fill_from_recipe()
    schedule = RefinementSchedule(config, Stage(0, steps, False), views, 10, **changes)
    active = [done for done in range(1, steps + 1) if schedule.is_active(done)]
    rounds = {done: rule for done in active if (rule := schedule.refinement(done))}
    return rounds, [done for done in active if schedule.resets_opacity(done)]


def test_the_default_never_resets_opacities():
    rounds, resets = events(30_000, views=40, resets=None)
    assert not resets and list(rounds) == list(range(600, 15_001, 100))


def test_a_full_length_stage_refines_and_resets_when_splatfacto_does():
    rounds, resets = events(30_000, views=40)
    assert resets == [3000, 6000, 9000, 12_000]
    assert list(rounds) == [done for done in range(600, 15_001, 100) if done - 100 not in resets]
    assert [rounds[done].cull_size for done in (2900, 3200)] == [math.inf, 0.5]
    assert [rounds[done].split_screen_size for done in (3900, 4000)] == [0.05, math.inf]
    assert [rounds[done].cull_screen_size for done in (2900, 3200, 4000)] == [math.inf, 0.15, math.inf]


@pytest.mark.parametrize("views", [40, 5000])
def test_a_baseline_refines_as_the_original_3dgs_does(views):
    rounds, _ = events(30_000, views, "paper", size_unit=2.0, pauses_after_reset=False)
    assert list(rounds) == list(range(600, 15_001, 100))
    assert rounds[3000] == Refinement(0.0002, 0.02, math.inf, 0.005, math.inf, math.inf, 10)
    assert rounds[3100] == Refinement(0.0002, 0.02, math.inf, 0.005, 0.2, math.inf, 10)


@pytest.mark.parametrize(("views", "interval"), [(10, 50), (70, 70), (500, 100)])
def test_a_short_stage_hears_from_each_photo_between_rounds_and_never_resets(views, interval):
    rounds, resets = events(1500, views)
    assert list(rounds) == list(range(interval, 751, interval)) and not resets


@pytest.mark.parametrize("views", [20, 70, 100, 300, 1500])
def test_large_splats_are_culled_for_a_while_where_opacities_are_reset(views):
    rounds, resets = events(15_000, views)
    culling = [done for done, rule in rounds.items() if rule.cull_screen_size == 0.15]
    assert len(culling) >= 5 and resets[0] < culling[0] and culling[-1] < max(rounds)

import random

import pytest

from splatsure_ns.training.length import suited_budget, suited_sh_degree, suited_steps
from splatsure_ns.training.stages import Stage
from tests.splatsure_ns.runs import configure, prepare, same_gaussians, train


@pytest.mark.parametrize(
    ("sizes", "steps", "gaussians"),
    [
        ([(100, 100)] * 2, 600, 10_000),
        ([(200, 100)] * 50, 2000, 333_333),
        ([(400, 400)] * 50, 8000, 2_666_666),
        ([(40, 25)] * 1000, 10_000, 333_333),
        ([(1000, 1000)] * 300, 30_000, 5_000_000),
    ],
)
def test_the_documented_rules(sizes, steps, gaussians):
    assert (suited_steps(sizes), suited_budget(sizes)) == (steps, gaussians)


def test_harmonics_need_photos():
    assert [suited_sh_degree(photos) for photos in (1, 71, 72, 127, 128, 5000)] == [1, 1, 2, 2, 3, 3]


def test_steps_past_the_schedule_go_a_bounded_way():
    chance = random.Random(0)
    for _ in range(20):
        stop, group = chance.randint(100, 500), chance.choice(["means", "scales", "opacities", "features_rest"])
        stage = Stage(chance.randrange(stop), stop, True)
        rates = [stage.rate_factor(group, step, eager=True) for step in range(stop, 30 * stop)]
        assert rates == sorted(rates, reverse=True) and 0 < sum(rates) < 0.51 * stop * rates[0]


def test_a_run_past_the_useful_length_is_the_default_run_carried_on(tiny_capture, tmp_path, monkeypatch):
    monkeypatch.setattr("splatsure_ns.training.length.useful_steps", lambda _: 40)
    default = configure(tiny_capture, tmp_path / "default", None, model__refine_every=10)
    count = train(default).model.num_points
    longer = train(configure(tiny_capture, tmp_path / "longer", 80, model__refine_every=10))
    carried_on = configure(tiny_capture, tmp_path / "carried on", 80, model__refine_every=10)
    carried_on.load_dir = default.get_checkpoint_dir()
    assert same_gaussians(train(carried_on), longer) and longer.model.num_points == count


@pytest.mark.parametrize(("recipe", "budget"), [("default", 10_000), ("paper", 100_000)])
def test_only_the_default_follows_the_capture(tiny_capture, tmp_path, recipe, budget):
    config = configure(tiny_capture, tmp_path, 0, model__recipe=recipe, model__start="points")
    prepare(config).train()
    assert config.pipeline.model.max_gaussians == budget

import random

import pytest

from splatsure_ns.training.length import suited_budget, suited_sh_degree, suited_steps
from splatsure_ns.training.stages import Stage
from tests.splatsure_ns.runs import configure, prepare


@pytest.mark.parametrize(
    ("sizes", "device_type", "steps", "gaussians"),
    [
        ([(100, 100)] * 2, "cuda", 600, 10_000),
        ([(200, 100)] * 50, "cuda", 2000, 333_333),
        ([(400, 400)] * 50, "cuda", 8000, 2_666_666),
        ([(400, 400)] * 50, "cpu", 2000, 200_000),
        ([(40, 25)] * 1000, "cuda", 10_000, 333_333),
        ([(1000, 1000)] * 300, "cuda", 30_000, 5_000_000),
    ],
)
def test_the_documented_rules(sizes, device_type, steps, gaussians):
    assert (suited_steps(sizes, device_type), suited_budget(sizes, device_type)) == (steps, gaussians)


def test_harmonics_need_photos():
    assert [suited_sh_degree(photos) for photos in (1, 71, 72, 127, 128, 5000)] == [1, 1, 2, 2, 3, 3]


def test_a_longer_run_takes_the_same_way_in_smaller_steps():
    chance = random.Random(0)
    for _ in range(100):
        length, times = chance.randint(100, 20_000), chance.choice([2, 4, 16])
        step, group = chance.randrange(length), chance.choice(["means", "scales", "opacities", "features_rest"])
        usual = Stage(0, length, True).rate_factor(group, step, eager=True)
        longer = Stage(0, times * length, True, times).rate_factor(group, times * step, eager=True)
        assert longer == pytest.approx(usual / times**0.75)


@pytest.mark.parametrize(("recipe", "budget"), [("default", 10_000), ("paper", 100_000)])
def test_only_the_default_follows_the_capture(tiny_capture, tmp_path, recipe, budget):
    config = configure(tiny_capture, tmp_path, 0, model__recipe=recipe, model__start="points")
    prepare(config).train()
    assert config.pipeline.model.max_gaussians == budget

"""The count of a run's memory on a GPU, and the plans that are made by it."""

import random
from dataclasses import replace

import pytest

from splat_core.device.image_cache import DEVICE_SHARE
from splatsure_ns.config import SplatsureDataManagerConfig
from splatsure_ns.training.footprint import USABLE_SHARE, Footprint
from splatsure_ns.training.length import suited_budget, suited_sh_degree

GIGABYTE = 2**30


@pytest.mark.parametrize("card", [6, 8, 12, 24])
@pytest.mark.parametrize("size", [(1280, 720), (1920, 1080), (3840, 2160)], ids=str)
def test_150_frames_fit_a_card_with_a_fifth_to_spare(size, card):
    pixels, free = size[0] * size[1], (card - 0.6) * GIGABYTE  # CUDA itself takes the rest.
    scale, cached = SplatsureDataManagerConfig().fitting_scale(size[0]), int(min(450 * pixels, DEVICE_SHARE * free))
    wanted = Footprint(suited_budget([size] * 150), suited_sh_degree(150), pixels, scale, cached_bytes=cached)
    plan = wanted.within(USABLE_SHARE * free)
    assert plan.peak_bytes <= 0.8 * free and plan.gaussians > 700_000
    assert plan == wanted or card < 24


def test_a_plan_is_the_largest_that_fits_and_more_memory_never_lowers_its_scale():
    chance = random.Random(0)
    for _ in range(200):
        wanted = Footprint(
            chance.randint(1, 10**7), chance.randint(0, 3), chance.randint(100, 10**7), chance.randint(1, 4)
        )
        allowed = chance.uniform(0.1, 20) * GIGABYTE
        plan = wanted.within(allowed)
        assert plan.peak_bytes <= allowed or plan.gaussians == 0
        assert plan.gaussians == wanted.gaussians or replace(plan, gaussians=plan.gaussians + 1).peak_bytes > allowed
        assert plan.scale <= wanted.within(1.5 * allowed).scale <= wanted.within(allowed, keeps_scale=True).scale

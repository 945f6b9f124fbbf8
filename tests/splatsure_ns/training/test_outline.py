"""The plan's arithmetic, and that a run follows it, stores it and resumes by it."""

import random
from dataclasses import replace

import pytest

from splat_core.stored.run import Run
from splatsure_ns.training.length import suited_budget, suited_steps
from splatsure_ns.training.outline import Planner, Wishes
from tests.rosplat_ns.runs import reopen
from tests.splatsure_ns.runs import configure, prepare, same_gaussians, train


def planner_of(size, photos, most_scale=4, **wishes):
    return Planner([size] * photos, most_scale, 0.3, Wishes(**wishes))


def test_a_plan_keeps_to_its_time_and_more_time_or_speed_never_buys_less():
    chance = random.Random(0)
    for _ in range(40):
        width = chance.randint(100, 4000)
        planner = planner_of((width, width * 9 // 16), chance.randint(20, 300))
        minutes, device = chance.uniform(4, 30), chance.choice(["cpu", "cuda"])
        slowness = chance.uniform(0.3, 1.5) / (1 if device == "cpu" else 30)
        plan = planner.for_minutes(minutes, device, slowness)
        assert planner.seconds(plan, device, slowness) <= 60 * minutes
        assert plan == replace(planner, most_scale=plan.scale).for_steps(plan.steps)
        longer = replace(planner, most_scale=plan.scale).for_steps(plan.steps + 100)
        assert plan.steps == suited_steps(planner.sizes) or planner.seconds(longer, device, slowness) > 54 * minutes
        better = planner.for_minutes(2 * minutes, device, slowness)
        assert (better.scale, better.steps) >= (plan.scale, plan.steps)
        assert planner.for_minutes(minutes, device, slowness / 2).scale >= plan.scale


@pytest.mark.parametrize(("size", "photos"), [((90, 160), 43), ((160, 120), 17), ((192, 144), 3)])
def test_small_photos_get_4x_and_no_more_time_than_helps(size, photos):
    planner = planner_of(size, photos)
    plan = planner.for_minutes(600, "cpu", 1.0)
    assert (plan.scale, plan.shrink, plan.coarse_steps) == (4, 1, 0)
    assert (plan.steps, plan.gaussians) == (suited_steps(planner.sizes), suited_budget(planner.sizes))


def test_real_pixels_come_first_and_what_the_user_fixes_stays():
    def ten_minutes(size, slowness=1.0, **wishes):
        return planner_of(size, 100, **wishes).for_minutes(10, "cpu", slowness)

    assert (ten_minutes((768, 576)).scale, ten_minutes((768, 576)).shrink) == (1, 1)
    assert ten_minutes((768, 576), slowness=0.01).scale == 4 and ten_minutes((3840, 2160)).shrink > 1
    fixed = ten_minutes((768, 576), scale=3, gaussians=1234, coarse_steps=7)
    assert (fixed.scale, fixed.gaussians, fixed.coarse_steps) == (3, 1234, 7)
    assert ten_minutes((3840, 2160), keeps_size=True).shrink == 1


@pytest.fixture
def machine(monkeypatch):
    """On it, the tiny capture's photos count as large, and a step as slow. Its `slowness` may change."""
    state = type("Machine", (), {"slowness": 1.0})
    for name, value in {"_STEP_UNIT": 2, "_SMALL_VIEW": 1, "_LEAST_COARSE_PIXELS": 1, "_PER_GAUSSIAN": 1e-3}.items():
        monkeypatch.setattr(f"splatsure_ns.training.outline.{name}", value)
    monkeypatch.setattr("splatsure_ns.training.planning.slowness_of", lambda _: state.slowness)
    return state


def by_minutes(capture, output, minutes, gaussians=3000):
    options = {
        "model__start": "points",
        "model__max_gaussians": gaussians,
        "datamanager__dataparser__downscale_factor": None,
    }
    return replace(configure(capture, output, None, **options), minutes=minutes)


def test_a_run_resumes_by_its_stored_plan_whatever_the_machine_s_speed(machine, tiny_capture, tmp_path, capsys):
    whole = train(config := by_minutes(tiny_capture, tmp_path / "whole", 1))
    steps = Run.at(config.get_base_dir()).option("max_num_iterations")
    said = capsys.readouterr().out
    assert 8 < steps < 16 and f"The plan: {steps} steps with up to 3,000 Gaussians at 96x64, in about" in said
    assert "will take roughly" not in said and whole.model.config.coarse_steps == round(0.3 * steps)

    def interrupt():
        raise KeyboardInterrupt

    trainer = prepare(by_minutes(tiny_capture, tmp_path / "broken", 1))
    trainer.callbacks[-1].func = lambda step, finish=trainer.callbacks[-1].func: (
        finish(step),
        step == 1 and interrupt(),
    )
    with pytest.raises(SystemExit):
        trainer.train()
    machine.slowness = 0.1
    assert same_gaussians(train(by_minutes(tiny_capture, tmp_path / "broken", None)), whole)

    machine.slowness = 1.0
    further = prepare(by_minutes(tiny_capture, tmp_path / "broken", 2))
    assert further.total_steps > 2 * steps and further.pipeline.model.config.coarse_steps == round(0.3 * steps)


def test_photos_that_the_scene_cannot_hold_are_read_smaller_and_the_run_opens_so(machine, tiny_capture, tmp_path):
    pipeline = train(config := by_minutes(tiny_capture, tmp_path, 0.35, gaussians=400))
    assert pipeline.datamanager.photo_sizes[0] == (48, 32)
    assert reopen(config).datamanager.photo_sizes[0] == (48, 32) and Run.at(config.get_base_dir()).record.scale == 1


@pytest.mark.parametrize(
    ("minutes", "options", "message"), [(0, {}, "positive"), (1, {"model__recipe": "paper"}, "default recipe")]
)
def test_minutes_that_mean_nothing_are_refused(tiny_capture, tmp_path, minutes, options, message):
    with pytest.raises(SystemExit, match=message):
        replace(configure(tiny_capture, tmp_path, None, **options), minutes=minutes).save_config()

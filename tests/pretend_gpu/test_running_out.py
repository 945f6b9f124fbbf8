"""A run keeps within the GPU's memory, and ends in a scene even if memory runs out."""

import itertools
import pkgutil
import random

import pytest

from hires_splat.make.options import MakeOptions
from hires_splat.make.run import make
from hires_splat.score.options import ScoreOptions
from hires_splat.score.run import score
from splat_core.device.choice import usable_device
from splat_core.ply import read_ply
from splat_core.stored.run import Run
from splat_core.stored.scene import open_scene
from splatsure_ns.training.rows import tensors_of
from tests.pretend_gpu.runs import QUICK, on_gpu
from tests.splatsure_ns.runs import configure, prepare, scores, train

STEPS = 10
DENSIFYING = QUICK | {"model__refine_every": 3, "model__warmup_length": 0, "model__stop_split_at": 30_000}
TRAINING, KERNELS = "splatsure_ns.training", "splat_core.render.gpu.backend"


def run_out_in(gpu, monkeypatch, name, call, allocation=1):
    """In one call of a function. Both numbers count from 1."""
    original, count = pkgutil.resolve_name(name), itertools.count(1)

    def failing(*arguments, **options):
        if next(count) == call:
            gpu.memory.fails_in = allocation
        return original(*arguments, **options)

    monkeypatch.setattr(name, failing)


@pytest.fixture(scope="module")
def undisturbed(small_capture, tmp_path_factory):
    return scores(configure(small_capture, tmp_path_factory.mktemp("undisturbed"), STEPS, **DENSIFYING))["psnr"]


def assert_whole(trainer):
    model = trainer.pipeline.model
    parts = [*tensors_of(model.gauss_params, trainer.optimizers.optimizers), *model.densifier.statistics()]
    assert {(len(part), part.is_cuda) for part in parts} == {(model.num_points, True)}
    assert len(open_scene(trainer.base_dir).gaussians) == model.num_points and trainer.steps_done == STEPS


LR_STAGE = {
    "splat_core.host.datamanager.SplatDataManager.eval_item": 1,
    "splatsure_ns.photos.photo_model.PhotoModel.fit_exposure": 2,
    f"{TRAINING}.step.TrainingStep.losses": 2,
    f"{TRAINING}.forecast._timed": 1,
    f"{TRAINING}.densification._scatter": 1,
}
BETWEEN_STAGES = {
    "splatsure_ns.selective.fidelity.contributions": 3,
    "splatsure_ns.upsamplers.restorer.Restorer.forward": 2,
    f"{TRAINING}.supervision.sr_target": 3,
    "splatsure_ns.model.SplatsureModel.prepare_drawing": 1,
}
HR_STAGE = {
    f"{TRAINING}.step.keep_off_camera": 6,
    f"{KERNELS}.composite_backward": 16,
    "splat_core.host.pipeline.SplatPipeline.score_held_out": 1,
}


@pytest.mark.parametrize(
    ("stages", "options"),
    [(LR_STAGE, {"model__lr_fraction": 0.6}), (BETWEEN_STAGES, {}), (HR_STAGE, {}), (HR_STAGE, {"fused_step": False})],
    ids=["LR", "between", "HR", "HR unfused"],
)
def test_running_out_in_any_stage_ends_in_a_good_scene(
    gpu, small_capture, tmp_path, monkeypatch, capsys, undisturbed, stages, options
):
    config = on_gpu(small_capture, tmp_path, STEPS, **DENSIFYING | options)
    config.steps_per_eval_image = 8
    trainer = prepare(config)
    for name, call in stages.items():
        run_out_in(gpu, monkeypatch, name, call)
    trainer.train()
    assert gpu.memory.refusals == len(stages)
    assert capsys.readouterr().out.count("ran out of") == sum("forecast" not in name for name in stages)
    assert_whole(trainer)
    assert trainer.pipeline.get_average_eval_image_metrics()["psnr"] > undisturbed - 1


def test_running_out_anywhere_in_a_step_leaves_a_whole_scene(gpu, small_capture, tmp_path, monkeypatch, undisturbed):
    def hooked(step):
        gpu.memory.fails_in = chance.randint(1, 250)
        return iteration(step)

    monkeypatch.setattr(f"{TRAINING}.room._STEPS_BETWEEN_FREE_TRIES", 1)
    trainer, chance = prepare(on_gpu(small_capture, tmp_path, STEPS, **DENSIFYING)), random.Random(0)
    iteration, trainer.train_iteration = trainer.train_iteration, hooked
    trainer.train()
    assert_whole(trainer)
    assert gpu.memory.refusals >= STEPS - 2 and Run.at(trainer.base_dir).option("pipeline.model.max_gaussians") == 1500
    gpu.memory.fails_in = 0
    assert trainer.pipeline.get_average_eval_image_metrics()["psnr"] > undisturbed - 1


def test_make_and_score_turn_to_the_cpu_for_what_cannot_be_made_smaller(
    gpu, small_capture, tmp_path, monkeypatch, capsys
):
    stages = {
        "splatsure_ns.training.start.predict_capture": "the prediction",
        "hires_splat.export.pruning._pixels_painted": "the pruning",
        "hires_splat.make.showing.Showing._draw": "the filming",
    }
    for name in (*stages, "hires_splat.score.run.score_view", "rosplat_ns.pipeline.RoSplatPipeline.refresh_scene"):
        run_out_in(gpu, monkeypatch, name, 1)
    make(MakeOptions(small_capture, tmp_path / "trained", steps=3))
    said = capsys.readouterr().out
    assert all(f"the CPU takes over {what}" in said for what in stages.values()) and "Done" in said
    make(MakeOptions(small_capture, tmp_path / "fast", fast=True))
    assert "the CPU takes over the scene" in capsys.readouterr().out
    assert min(len(read_ply(tmp_path / name / "scene.ply")) for name in ("trained", "fast")) > 1000

    train(config := configure(small_capture, tmp_path, 1, **QUICK))
    score(ScoreOptions(config.get_base_dir(), small_capture, lpips=False))
    printed = capsys.readouterr()
    assert "the CPU takes over the scoring" in printed.err and "Mean" in printed.out and gpu.memory.refusals == 5


CROWDED = DENSIFYING | {
    "model__random_init": True,
    "model__random_scale": 2.0,
    "model__max_gaussians": None,
    "model__densify_grad_thresh": 0.0,
    "model__cull_alpha_thresh": 0.0,
}
"""A scene that fills whatever budget it gets."""


def test_a_planned_run_never_meets_the_limit(gpu, small_capture, tmp_path, capsys):
    usable_device()
    gpu.memory.peak = 0
    gpu.limit_to(9_500_000)
    config = on_gpu(small_capture, tmp_path, STEPS, **CROWDED | {"datamanager__dataparser__downscale_factor": None})
    (trainer := prepare(config)).train()
    assert_whole(trainer)
    assert gpu.memory.refusals == 0 and 0.3 < gpu.memory.peak / gpu.total_bytes < 0.8
    run, count = Run.at(trainer.base_dir), trainer.pipeline.model.num_points
    assert run.option("pipeline.model.max_gaussians") == count < 10_000
    assert run.option("pipeline.datamanager.scale") == run.record.scale == 2
    assert f"up to {count:,} Gaussians at 2x" in capsys.readouterr().out


def shrink_the_card_at(gpu, trainer, when, share):
    """As when another program takes its memory: this share of what the last step needed is left."""
    iteration = trainer.train_iteration

    def hooked(step):
        if step == when - 1:
            gpu.memory.peak = 0
        if step == when:
            trainer.save_checkpoint()
            gpu.memory.limit = share * gpu.memory.peak
        return iteration(step)

    trainer.train_iteration = hooked


def test_when_another_program_takes_memory_the_scene_shrinks_and_the_run_remembers(gpu, small_capture, tmp_path):
    trainer = prepare(on_gpu(small_capture, tmp_path, STEPS, **CROWDED))
    shrink_the_card_at(gpu, trainer, 6, share=0.55)
    trainer.train()
    assert_whole(trainer)
    run = Run.at(trainer.base_dir)
    assert 3000 < trainer.pipeline.model.num_points <= run.option("pipeline.model.max_gaussians") < 7000
    assert run.record.scale == 4


def test_large_targets_give_way_before_a_small_scene_does(gpu, small_capture, tmp_path):
    options = DENSIFYING | {"datamanager__dataparser__downscale_factor": 1, "model__max_gaussians": 300}
    trainer = prepare(on_gpu(small_capture, tmp_path, STEPS, **options))
    shrink_the_card_at(gpu, trainer, 6, share=0.6)
    trainer.train()
    assert_whole(trainer)
    scale, target = Run.at(trainer.base_dir).record.scale, trainer.pipeline.course.supervision.target(0)
    assert scale in (2, 3) and target.weights.shape == (32 * scale, 48 * scale)
    assert Run.at(trainer.base_dir).option("pipeline.model.max_gaussians") == 300


def test_a_scene_is_not_ruined_to_fit_a_card_that_is_all_but_full(gpu, small_capture, tmp_path):
    trainer = prepare(config := on_gpu(small_capture, tmp_path, STEPS, **CROWDED))
    shrink_the_card_at(gpu, trainer, 6, share=0.01)
    with pytest.raises(SystemExit, match="Close other programs"):
        trainer.train()
    run = Run.at(config.get_base_dir())
    assert len(open_scene(run.folder).gaussians) == run.option("pipeline.model.max_gaussians") == 10_000

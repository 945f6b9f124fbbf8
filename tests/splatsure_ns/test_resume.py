"""Interruptions, a full disk and NaN lose nothing."""

import errno
import os
import signal

import pytest
import torch
import yaml

from splat_core.stored.checkpoints import all_checkpoints
from tests.splatsure_ns.runs import configure, during_step, prepare, same_gaussians, train

STEPS = 60
QUICK = {"model__start": "points"}
OPTIONS = {"model__refine_every": 10, "model__lr_fraction": 0.5}


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


def reloaded(config):
    """What `ns-train --load-config` does."""
    return yaml.load((config.get_base_dir() / "config.yml").read_text(), Loader=yaml.Loader)


@pytest.fixture(scope="module", params=["default", "paper"])
def unbroken(request, tiny_capture, tmp_path_factory):
    options = OPTIONS | {"model__recipe": request.param}
    return options, train(configure(tiny_capture, tmp_path_factory.mktemp("unbroken"), STEPS, **options))


@pytest.mark.parametrize("step", [4, 29, 30, 43])
def test_ctrl_c_saves_and_the_run_ends_exactly_as_an_unbroken_one(tiny_capture, tmp_path, unbroken, step):
    config = configure(tiny_capture, tmp_path, STEPS, **unbroken[0])
    trainer = prepare(config)
    during_step(trainer, step, press_ctrl_c)
    with pytest.raises(SystemExit, match="130"):
        trainer.train()
    assert [path.name for path in all_checkpoints(trainer.checkpoint_dir)] == [f"step-{step:09d}.ckpt"]
    assert same_gaussians(train(reloaded(config)), unbroken[1])


@pytest.mark.parametrize("signals", [[signal.SIGTERM], [signal.SIGTERM] * 2, [signal.SIGINT, signal.SIGTERM]])
def test_sigterm_saves_too_and_never_cuts_a_step_short(tiny_capture, tmp_path, signals):
    trainer = prepare(configure(tiny_capture, tmp_path, STEPS, **QUICK))
    during_step(trainer, 4, lambda: [signal.raise_signal(number) for number in signals])
    with pytest.raises(SystemExit, match=str(128 + signals[0])):
        trainer.train()
    assert [path.name for path in all_checkpoints(trainer.checkpoint_dir)] == ["step-000000004.ckpt"]


def test_ctrl_c_while_upsampling(tiny_capture, tmp_path, unbroken):
    config = configure(tiny_capture, tmp_path, STEPS, **unbroken[0])
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr("splatsure_ns.upsamplers.tiles.upscaler.TiledUpscaler.upscale", lambda *_: press_ctrl_c())
        train(config)
    assert same_gaussians(train(reloaded(config)), unbroken[1])


def test_a_full_disk_keeps_the_last_checkpoint(tiny_capture, tmp_path, unbroken):
    def write_half(state, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    config = configure(tiny_capture, tmp_path, STEPS, **unbroken[0])
    config.steps_per_save = 20
    trainer = prepare(config)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit, match="No space left.*--load-config"):
        during_step(trainer, 35, lambda: patch.setattr("torch.save", write_half))
        trainer.train()
    assert [path.name for path in trainer.checkpoint_dir.iterdir()] == ["step-000000029.ckpt"]  # The LR stage's end.
    assert not list(trainer.base_dir.glob(".*"))
    assert same_gaussians(train(reloaded(config)), unbroken[1])


def test_load_config_leaves_a_finished_run_alone(tiny_capture, tmp_path):
    config = configure(tiny_capture, tmp_path, 6, **QUICK)
    train(config)
    files = [config.get_base_dir() / "config.yml", *all_checkpoints(config.get_checkpoint_dir())]
    before = [(path.stat().st_mtime_ns, path.read_bytes()) for path in files]
    train(reloaded(config))
    assert before == [(path.stat().st_mtime_ns, path.read_bytes()) for path in files]


def test_other_options_under_the_same_name_leave_a_run_alone(tiny_capture, tmp_path):
    config = configure(tiny_capture, tmp_path, 2, **QUICK)
    train(config)
    with pytest.raises(SystemExit, match="other options"):
        train(configure(tiny_capture, tmp_path, 4, model__sh_degree=3, **QUICK))
    assert reloaded(config).pipeline.model.sh_degree == 1


def test_a_moved_run_does_not_start_over_in_silence(tiny_capture, tmp_path):
    config = configure(tiny_capture, tmp_path, 2, **QUICK)
    train(config)
    stored = reloaded(config)
    config.get_base_dir().rename(tmp_path / "moved")
    with pytest.raises(SystemExit, match="no longer in"):
        train(stored)


def test_load_dir_goes_on_learning_up_to_the_new_total(tiny_capture, tmp_path):
    first = configure(tiny_capture, tmp_path / "first", 20, **OPTIONS)
    before = train(first)
    second = configure(tiny_capture, tmp_path / "second", 120, **OPTIONS)
    second.load_dir, second.load_step = first.get_checkpoint_dir(), 19
    after = train(second)
    assert reloaded(second).load_step is None
    assert all_checkpoints(second.get_checkpoint_dir())[-1].name == "step-000000119.ckpt"
    assert after.model.stage_boundary == 10
    assert after.get_average_eval_image_metrics()["psnr"] > before.get_average_eval_image_metrics()["psnr"] + 0.5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state["pipeline"]["_model.format_version"].add_(1), "newer release"),
        (lambda state: state["pipeline"].pop("_model.stage_boundary"), "another method.*stage_boundary"),
        (lambda state: state["pipeline"].update({"_model.gauss_params.quats": torch.ones(1, 5)}), "quats has shape"),
        (lambda state: state.update(code=os.getcwd), "not a checkpoint"),
    ],
)
def test_a_foreign_checkpoint_is_refused(tiny_capture, tmp_path, change, message):
    config = configure(tiny_capture, tmp_path, 2, **QUICK)
    train(config)
    (path,) = all_checkpoints(config.get_checkpoint_dir())
    state = torch.load(path, weights_only=True)
    change(state)
    torch.save(state, path)
    with pytest.raises(SystemExit, match=message):
        prepare(reloaded(config))


def test_a_nan_gradient_poisons_nothing(tiny_capture, tmp_path):
    trainer = prepare(configure(tiny_capture, tmp_path, 8))
    model = trainer.pipeline.model
    during_step(trainer, 3, lambda: model.means.register_hook(lambda gradient: gradient * torch.nan))
    trainer.train()
    assert all(parameter.isfinite().all() for parameter in model.parameters())


def test_a_nan_gaussian_does_not_reach_an_export(tiny_capture, tmp_path):
    config = configure(tiny_capture, tmp_path, 8)
    trainer = prepare(config)
    during_step(trainer, 3, lambda: trainer.pipeline.model.means.data[5].fill_(torch.nan))
    trainer.train()
    model = prepare(reloaded(config)).pipeline.model
    assert model.means.isfinite().all() and model.scales.isfinite().all()
    assert (model.opacities.sigmoid() < 1 / 255).nonzero()[:, 0].tolist() == [5]

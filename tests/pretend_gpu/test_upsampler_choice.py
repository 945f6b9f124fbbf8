"""StableSR runs where it can work, and a run finds that out before it trains."""

from types import SimpleNamespace

import pytest
import torch

from splat_core.stored.run import Run
from splatsure_ns.upsamplers.stablesr.upsampler import StableSrUpsampler
from tests.pretend_gpu.runs import QUICK, on_gpu
from tests.splatsure_ns.runs import prepare

AUTO = QUICK | {"upsampler__name": "auto"}


@pytest.fixture
def stablesr(gpu, monkeypatch):
    """It enlarges plainly until `fault` is set. `held` is the device's memory at each call."""
    state = SimpleNamespace(checks=0, fault=None, held=[])

    def network(images, _):
        state.held.append(gpu.memory.held)
        if state.fault:
            raise state.fault
        return [torch.nn.functional.interpolate(image, scale_factor=4) for image in images]

    monkeypatch.setattr(StableSrUpsampler, "check", lambda _: setattr(state, "checks", state.checks + 1))
    monkeypatch.setattr(StableSrUpsampler, "recipe", lambda _: ())
    monkeypatch.setattr(StableSrUpsampler, "load", lambda *_: network)
    return state


def stored(trainer, option):
    return Run.at(trainer.base_dir).option(f"pipeline.upsampler.{option}")


def trained(capture, output, **options):
    (trainer := prepare(on_gpu(capture, output, 4, **AUTO | options))).train()
    return trainer


@pytest.mark.parametrize(("gigabytes", "tile"), [(12, None), (8, 192), (6, 128)])
def test_auto_is_turbo_with_the_largest_tile_that_fits(gpu, stablesr, small_capture, tmp_path, gigabytes, tile):
    gpu.total_bytes = gigabytes * 2**30
    trainer = trained(small_capture, tmp_path)
    assert (stored(trainer, "name"), stored(trainer, "tile_size")) == ("stablesr-turbo", tile)
    scene_bytes = sum(part.nbytes for part in trainer.pipeline.model.gauss_params.values())
    assert len(stablesr.held) > 3 and max(stablesr.held) < 2 * scene_bytes  # With Adam's moments it would be 3.


def test_what_cannot_fit_or_finish_is_not_even_downloaded(gpu, stablesr, small_capture, tmp_path, monkeypatch, capsys):
    gpu.total_bytes = 4 * 2**30
    assert stored(trained(small_capture, tmp_path / "small"), "name") == "builtin"
    assert "builtin, not stablesr-turbo. It needs 4." in capsys.readouterr().out
    gpu.total_bytes = 24 * 2**30
    monkeypatch.setattr("splatsure_ns.upsamplers.rehearsal._MOST_MINUTES", 0)
    assert stored(trained(small_capture, tmp_path / "long"), "name") == "builtin"
    assert "It would take at least" in capsys.readouterr().out and not stablesr.checks


def test_a_slow_card_is_timed(gpu, stablesr, small_capture, tmp_path, monkeypatch, capsys):
    clock = SimpleNamespace(perf_counter=lambda: 120.0 * len(stablesr.held))
    monkeypatch.setattr("splatsure_ns.upsamplers.tiles.upscaler.time", clock)
    assert stored(trained(small_capture, tmp_path), "name") == "builtin"
    assert "It would take about 10 minutes." in capsys.readouterr().out  # Two for each photo.


def test_with_no_network_auto_says_why_and_goes_on(gpu, small_capture, tmp_path, capsys):
    assert stored(trained(small_capture, tmp_path), "name") == "builtin"
    assert "builtin, not stablesr-turbo. Cannot download stablesr_turbo.ckpt" in capsys.readouterr().out


@pytest.mark.parametrize("fault", [RuntimeError("no kernel image"), torch.OutOfMemoryError()], ids=repr)
def test_a_failed_trial_makes_auto_builtin_and_stops_a_named_one(gpu, stablesr, small_capture, tmp_path, fault):
    stablesr.fault = fault
    assert stored(trained(small_capture, tmp_path / "auto"), "name") == "builtin"
    for name, options in {"named": {"upsampler__name": "stablesr-turbo"}, "paper": {"model__recipe": "paper"}}.items():
        trainer = prepare(on_gpu(small_capture, tmp_path / name, 4, **AUTO | options))
        with pytest.raises(SystemExit, match="(?s)(no kernel image|its smallest tile).*builtin"):
            trainer.train()
        assert trainer.steps_done == 0


def test_a_failure_after_the_lr_stage_costs_auto_no_training(gpu, stablesr, small_capture, tmp_path):
    trainer = prepare(on_gpu(small_capture, tmp_path, 4, **AUTO))
    trainer.callbacks[-1].func = lambda step, finish=trainer.callbacks[-1].func: (
        finish(step),
        setattr(stablesr, "fault", torch.OutOfMemoryError()),
    )
    trainer.train()
    assert (stored(trainer, "name"), trainer.steps_done) == ("builtin", 4) and trainer.pipeline.model.means.is_cuda

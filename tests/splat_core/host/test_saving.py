"""Checkpoints by time and in the background, on a made-up clock and a disk that the test holds up."""

import errno
import signal
import threading
from concurrent.futures import Future

import pytest
import torch
import yaml

from splat_core.host.saving import Saver
from splat_core.stored.checkpoints import all_checkpoints, step_of
from tests.splatsure_ns.runs import configure, during_step, prepare, same_gaussians, train

STEPS, OPTIONS = 8, {"model__lr_fraction": 1.0, "model__start": "points"}


class Clock:
    now = 0.0

    def advance(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("splat_core.host.saving.monotonic", lambda: clock.now)
    return clock


def hold_up_writes(monkeypatch):
    """From now on a write goes on only once it is waited for. Gives the states that have been written."""
    awaited, written, save, result = threading.Event(), [], torch.save, Future.result

    def held_up(state, file):
        assert awaited.wait(20)
        awaited.clear()
        save(state, file)
        written.append(state)

    def wait(future):
        if not future.done():
            awaited.set()
        return result(future)

    monkeypatch.setattr("torch.save", held_up)
    monkeypatch.setattr(Future, "result", wait)
    return written


def steps_in(folder):
    return [step_of(path) for path in all_checkpoints(folder)]


def stored(config):
    return yaml.load((config.get_base_dir() / "config.yml").read_text(), Loader=yaml.Loader)


@pytest.mark.parametrize(("pause", "writing", "interval"), [(0.01, 0.1, 30), (2, 1, 100), (1, 7, 140), (1, 100, 900)])
def test_the_next_save_is_due_as_the_last_one_s_cost_allows(tmp_path, monkeypatch, clock, pause, writing, interval):
    monkeypatch.setattr("torch.save", lambda *_: clock.advance(writing))
    saver = Saver(tmp_path / "models", only_latest=True)
    saver.save(0, lambda: clock.advance(pause) or {})
    saver.finish()
    clock.now = interval - 0.1
    assert not saver.is_due()
    clock.advance(0.2)
    assert saver.is_due()


def test_a_reader_keeps_its_checkpoint_until_the_second_save_after_it(tmp_path):
    found, saver = [], Saver(tmp_path / "models", only_latest=True)
    for step in range(4):
        saver.save(step, lambda: found.append(steps_in(tmp_path / "models")) or {})
    saver.finish()
    assert found == [[], [0], [0, 1], [1, 2]] and steps_in(tmp_path / "models") == [3]


def test_training_goes_on_during_a_write_that_holds_one_step_s_state(tiny_capture, tmp_path, clock):
    trainer, seen = prepare(configure(tiny_capture, tmp_path / "whole", STEPS, **OPTIONS)), []
    during_step(trainer, 2, lambda: clock.advance(31))
    during_step(trainer, 7, lambda: seen.append(steps_in(trainer.checkpoint_dir)))
    with pytest.MonkeyPatch.context() as patch:
        during_step(trainer, 0, lambda: seen.append(hold_up_writes(patch)))
        trainer.train()
    written, before_the_last_step = seen
    assert [state["step"] for state in written] == [2, 7] and before_the_last_step == []
    assert steps_in(trainer.checkpoint_dir) == [7] and stored(trainer.config).steps_per_save is None

    resumed = configure(tiny_capture, tmp_path / "resumed", STEPS, **OPTIONS)
    resumed.load_checkpoint = tmp_path / "early.ckpt"
    torch.save(written[0], resumed.load_checkpoint)
    assert same_gaussians(train(resumed), trainer.pipeline)


@pytest.mark.parametrize(
    ("event", "ending", "kept"),
    [(lambda: signal.raise_signal(signal.SIGTERM), SystemExit, 4), (lambda: 1 / 0, ZeroDivisionError, 2)],
    ids=["SIGTERM", "crash"],
)
def test_an_early_end_waits_for_the_write(tiny_capture, tmp_path, monkeypatch, clock, event, ending, kept):
    trainer = prepare(configure(tiny_capture, tmp_path, STEPS, **OPTIONS))
    during_step(trainer, 2, lambda: [hold_up_writes(monkeypatch), clock.advance(31)])
    during_step(trainer, 4, event)
    with pytest.raises(ending):
        trainer.train()
    assert steps_in(trainer.checkpoint_dir) == [kept]


def test_a_failed_write_stops_the_run_at_the_next_step(tiny_capture, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("torch.save", full_disk)
    config = configure(tiny_capture, tmp_path, STEPS, **OPTIONS)
    config.steps_per_save = 3
    trainer = prepare(config)
    during_step(trainer, 4, lambda: trainer._saver._writing.exception())
    with pytest.raises(SystemExit, match="No space left"):
        trainer.train()
    assert trainer.steps_done == 5


@pytest.mark.parametrize(("steps_per_save", "expected", "in_config"), [(3, [3, 6, 7], 3), (None, [7], 1000)])
def test_a_run_that_keeps_all_checkpoints_counts_steps(
    tiny_capture, tmp_path, clock, steps_per_save, expected, in_config
):
    config = configure(tiny_capture, tmp_path, STEPS, **OPTIONS)
    config.steps_per_save, config.save_only_latest_checkpoint = steps_per_save, False
    trainer = prepare(config)
    during_step(trainer, 1, lambda: clock.advance(1e6))
    trainer.train()
    assert steps_in(trainer.checkpoint_dir) == expected and stored(config).steps_per_save == in_config

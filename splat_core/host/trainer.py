"""The trainer: runs on a CPU, resumes for real, and never loses a checkpoint."""

from __future__ import annotations

import copy
import math
import signal
import threading
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from shlex import quote
from typing import Any, ClassVar, Literal

import torch
import tyro
from nerfstudio.configs.base_config import ViewerConfig
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import Trainer
from nerfstudio.utils import comms, writer
from nerfstudio.utils.decorators import check_main_thread
from nerfstudio.utils.misc import step_check

from splat_core.device.choice import announced_device, usable_device
from splat_core.device.memory import unless_memory_runs_out
from splat_core.errors import UserError, exit_on_user_error
from splat_core.host.course import Course, Job, Length
from splat_core.host.forecast import Forecast, announce
from splat_core.host.interrupts import Interrupts
from splat_core.host.optimizers import LiveOptimizers, zero_non_finite_gradients
from splat_core.host.pipeline import SplatPipeline
from splat_core.host.saving import Saver
from splat_core.host.stored_config import LOOPBACK, StoredTrainerConfig
from splat_core.stored.checkpoints import all_checkpoints, checkpoint_path, read_checkpoint
from splat_core.stored.run import Run

_TIMINGS = {writer.EventName[name].value for name in ("ITER_TRAIN_TIME", "TRAIN_RAYS_PER_SEC", "ETA")}


@dataclass
class SplatTrainerConfig(StoredTrainerConfig):
    default_steps: ClassVar[dict[str, int]] = {"cuda": 30_000, "cpu": 3_000}

    _target: type = field(default_factory=lambda: SplatTrainer)
    max_num_iterations: int | None = None  # type: ignore[assignment]
    """Steps in the whole run, those before a resume included. If None, what suits the capture and the device."""
    minutes: float | None = None
    """The time to train, unless the steps are given. If None, at most 10 on a CPU and 5 on a GPU."""
    steps_per_save: int | None = None  # type: ignore[assignment]
    """Steps between checkpoints. If None, they go by time, as often as their cost allows; or every 1000 steps, if all
    of them are kept."""
    steps_per_eval_batch: tyro.conf.Suppress[int] = 0  # Whole held-out images are scored instead.
    steps_per_eval_all_images: int = 0
    """Steps between evaluations of every held-out image; 0 leaves that to ns-eval."""
    vis: Literal[
        "viewer", "wandb", "tensorboard", "comet", "viewer+wandb", "viewer+tensorboard", "viewer+comet", "viewer_legacy"
    ] = "viewer+tensorboard"
    """Which visualizer to use."""
    viewer: ViewerConfig = field(
        default_factory=lambda: ViewerConfig(websocket_host=LOOPBACK, quit_on_train_completion=True)
    )

    def training_device(self) -> torch.device:
        """Not stored, so that a run goes back to the GPU when there is one again."""
        return usable_device(self.machine.device_type)

    def resolve(self) -> None:
        """Settles what was left open, so that config.yml says what ran and works from any directory."""
        device = self.training_device()
        if self.minutes is not None and not self.pipeline.length_follows_capture():
            raise UserError("--minutes is for splatsure's default recipe. Give --max-num-iterations instead.")
        if self.minutes is not None and not 0 < self.minutes < math.inf:
            raise UserError(f"--minutes must be positive, not {self.minutes}.")
        if self.max_num_iterations is None and not self.pipeline.length_follows_capture():
            self.max_num_iterations = self.default_steps[device.type] * self.pipeline.scenes_trained()
        if (self.max_num_iterations or 0) < 0:
            raise UserError(f"--max-num-iterations cannot be negative, but is {self.max_num_iterations}.")
        if self.steps_per_save is None and not self.save_only_latest_checkpoint:  # By time, they would fill the disk.
            self.steps_per_save = StoredTrainerConfig.steps_per_save
        self.settle_data()
        assert self.data is not None
        if self.experiment_name is None:  # The host would drop whatever follows a dot.
            self.experiment_name = (self.data.parent if self.data.is_file() else self.data).name
        self.output_dir = self.output_dir.resolve()
        self.load_dir = self.load_dir and self.load_dir.resolve()
        self.load_checkpoint = self.load_checkpoint and self.load_checkpoint.resolve()
        if self.load_dir and self.load_step is not None:  # Or ns-eval would look for that step in the new run.
            self.load_checkpoint = checkpoint_path(self.load_dir, self.load_step)
            self.load_dir = self.load_step = None
        self.pipeline.resolve(device, self.machine.num_devices * self.machine.num_machines)

    @exit_on_user_error()
    def save_config(self) -> None:
        self.resolve()
        if self.saved_in == self.get_base_dir() and not self.get_base_dir().exists():
            raise self.moved_away()
        # Over an existing run, the trainer writes it once these options have proved to fit the checkpoint.
        if not all_checkpoints(self.get_checkpoint_dir()):
            self.write()


class SplatTrainer(Trainer):
    config: SplatTrainerConfig
    pipeline: SplatPipeline

    def __init__(self, config: SplatTrainerConfig, local_rank: int = 0, world_size: int = 1) -> None:
        config.resolve()
        device = (usable_device if local_rank else announced_device)(config.machine.device_type)
        machine = replace(config.machine, device_type="cuda" if device.type == "cuda" else "cpu")
        self._as_asked = config
        config = replace(config, machine=machine, steps_per_save=config.steps_per_save or 0)
        if not config.pipeline.has_network and (config.mixed_precision or config.use_grad_scaler):
            # Scaled gradients would mislead densification, and half-precision poses would blur the scene.
            print("Mixed precision is left off: this method renders and scores in single precision, and gains nothing.")
            config = replace(config, mixed_precision=False, use_grad_scaler=False)
        super().__init__(config, local_rank, world_size)
        self.train_lock = threading.RLock()  # type: ignore[assignment]  # Saving takes it, also from within a step.
        self.total_steps = config.max_num_iterations or 0
        self.steps_done = 0
        self._steps_saved: int | None = None
        self._saver = Saver(self.checkpoint_dir, config.save_only_latest_checkpoint)
        self._interrupts = Interrupts(world_size, str(self.device))

    @exit_on_user_error()
    def setup(self, test_mode: Literal["test", "val", "inference"] = "val") -> None:
        writer.EVENT_WRITERS.clear()  # Or an earlier run in this process would get this one's logs too.
        self.config.pipeline.datamanager.tied_to = self._checkpoint_to_resume()
        super().setup(test_mode)
        self.course = Course(self._job())  # Until training begins.
        self.callbacks.append(TrainingCallback([TrainingCallbackLocation.AFTER_TRAIN_ITERATION], self._finish_step))

    def setup_optimizers(self) -> Optimizers:
        """This is the host's first call once the capture has been read."""
        length = self.pipeline.planned_length(Length(self.config.max_num_iterations, self.config.minutes))
        self._has_forecast = self.config.max_num_iterations is None
        self.total_steps = self.config.max_num_iterations = self._as_asked.max_num_iterations = length.steps or 0
        self._as_asked.minutes = length.minutes
        unscheduled = {name: {**entry, "scheduler": None} for name, entry in self.config.optimizers.items()}
        optimizers = LiveOptimizers(unscheduled, self.pipeline.get_param_groups())
        for optimizer in optimizers.optimizers.values():
            optimizer.register_step_pre_hook(zero_non_finite_gradients)
        return optimizers

    def _update_viewer_state(self, step: int) -> None:
        """The host has just queued its timings. Writing them on every step takes as long as a small one on a GPU."""
        super()._update_viewer_state(step)
        if not step_check(step, self.config.logging.steps_per_log, run_at_zero=True):
            writer.EVENT_STORAGE[:] = [event for event in writer.EVENT_STORAGE if event["name"] not in _TIMINGS]

    def _checkpoint_to_resume(self) -> Path | None:
        config = self.config
        if own := all_checkpoints(self.checkpoint_dir):  # As with --load-config: go on, never start over on top.
            return own[-1]
        if config.load_checkpoint and config.load_checkpoint.is_dir():
            raise UserError(f"--load-checkpoint {config.load_checkpoint} is a folder. Give it as --load-dir.")
        return Run.at(config.load_dir, "--load-dir").checkpoint if config.load_dir else config.load_checkpoint

    def _load_checkpoint(self) -> None:
        if (path := self._checkpoint_to_resume()) is None:
            return
        state = copy.deepcopy(read_checkpoint(path))  # Off the file, which a later save removes.
        with self.train_lock:  # The viewer is up already.
            self.pipeline.load_pipeline(state["pipeline"], state["step"])
        for name, optimizer in self.optimizers.optimizers.items():
            if name in state["optimizers"]:
                optimizer.load_state_dict(state["optimizers"][name])
        if self.world_size == 1:  # Ranks must keep their own random streams.
            torch.set_rng_state(state["random_state"])
        self._start_step = self.steps_done = state["steps_done"]
        self._steps_saved = self.steps_done if path.parent == self.checkpoint_dir else None
        print(f"Resuming after {self.steps_done} of {self.total_steps} steps from {path}")

    @check_main_thread
    def save_checkpoint(self, step: int | None = None) -> None:
        """Starts to save the state after the last whole step, whatever the host's loop counter says."""
        with self.train_lock:
            if self._steps_saved != self.steps_done:
                self._saver.save(self._last_step(), self._state)
                self._steps_saved = self.steps_done

    def _last_step(self) -> int:
        return max(0, self.steps_done - 1)

    def _state(self) -> dict[str, Any]:
        self.course.with_room(self.pipeline.before_save)
        if self.course.has_changed_options:
            self._as_asked.write()
        return {
            "step": self._last_step(),
            "steps_done": self.steps_done,
            "pipeline": self.pipeline.state_dict(),
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.optimizers.items()},
            "random_state": torch.get_rng_state(),
            "capture": self.pipeline.datamanager.capture.record.state(),
        }

    @exit_on_user_error()
    def train(self) -> None:
        for leftover in self.base_dir.glob(".*.partial"):
            leftover.unlink(missing_ok=True)
        remaining = max(0, self.total_steps - self.steps_done)
        config_path = quote(str(self.base_dir / "config.yml"))
        if remaining or self._steps_saved is None:
            with self.train_lock:
                self.pipeline.datamanager.check_resumable()
                self.course = self.pipeline.course_for(self._job())
            if comms.is_main_process():
                self._as_asked.write()
        self._forecast = Forecast(remaining, lambda seconds: self.course.time_left(self.steps_done, seconds))
        with self._interrupts.handled():
            try:
                self._run(remaining)
            except KeyboardInterrupt:
                if not self._interrupts.mid_step:
                    self.save_checkpoint()
                self._saver.finish()
                print(f"Interrupted. Resume with: ns-train {self.config.method_name} --load-config {config_path}")
                raise SystemExit(128 + next(iter(self._interrupts.received), signal.SIGINT)) from None
            finally:  # After a crash too.
                self._saver.finish()
        print(f"View it with: ns-viewer --load-config {config_path}")

    def _job(self) -> Job:
        config, optimizers = self.config, self.optimizers.optimizers
        accumulates = any(steps != 1 for steps in config.gradient_accumulation_steps.values())
        clips = any(config.optimizers[name]["optimizer"].max_norm is not None for name in optimizers)
        reads_gradients = config.log_gradients or accumulates or clips
        return Job(self.steps_done, self.total_steps, self.base_dir, optimizers, reads_gradients)

    def _run(self, steps: int) -> None:
        if steps:
            self.config = replace(self.config, max_num_iterations=steps)  # The host counts from the loaded step.
            super().train()
        else:  # The host's loop cannot run for no steps.
            transform_path = self.base_dir / "dataparser_transforms.json"
            self.pipeline.datamanager.train_dataparser_outputs.save_dataparser_transform(transform_path)
            self.save_checkpoint()

    def _after_train(self) -> None:
        """The host announces the end, and may then keep the viewer open for good."""
        self.save_checkpoint()
        self._saver.finish()
        super()._after_train()

    def train_iteration(self, step: int) -> Any:
        self._interrupts.mid_step, self._step_began = True, time.perf_counter()
        progress = self.course.progress(step)
        for name, optimizer in self.optimizers.optimizers.items():
            initial, decay = self.config.optimizers[name]["optimizer"].lr, self.config.optimizers[name]["scheduler"]
            rate = decay.rate(initial, progress) if decay else initial
            optimizer.param_groups[0]["lr"] = rate * self.course.rate_factor(name, step)
        by_the_host = super().train_iteration
        return self.course.attempt(step, lambda: self.course.whole_step(step) or by_the_host(step))

    def eval_iteration(self, step: int) -> None:
        """Its scores are only logged, so they give way when memory is short."""
        config = self.config
        if not (step_check(step, config.steps_per_eval_image) or step_check(step, config.steps_per_eval_all_images)):
            return
        self.course.free_working_memory()
        with unless_memory_runs_out():
            super().eval_iteration(step)
            return
        config.steps_per_eval_image = config.steps_per_eval_all_images = 0
        announce("The GPU ran out of memory for held-out views, so scoring them is left to ns-eval.")

    def _finish_step(self, step: int) -> None:
        self.steps_done, self._interrupts.mid_step = step + 1, False
        self._interrupts.steps_remain = self.steps_done < self.total_steps
        if self._saver.has_failed():  # As if asked, so that every rank stops. Saving then reports it.
            self._interrupts.received.append(signal.SIGTERM)
        elif self.course.saves_after(step):
            self.save_checkpoint()
            self._saver.finish()
        elif self._as_asked.steps_per_save is None and self._saver.is_due():
            self.save_checkpoint()  # The first rank alone saves, and exchanges nothing for it, so no clocks must agree.
        self._interrupts.stop_if_asked()
        if comms.is_main_process() and not self._has_forecast:
            self._forecast.add_step(time.perf_counter() - self._step_began)

"""The ways to take a step (plain, fused, in Triton, replayed) train alike."""

from dataclasses import replace

import pytest
import torch
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from splat_core.kernels.backends import VARIABLE
from splat_core.render.capacity import Capacity
from splatsure_ns.training import course
from splatsure_ns.training.replay import Replayer
from splatsure_ns.training.step import Visit
from tests.conftest import needs_interpreter
from tests.splat_core.capture.editing import transforms
from tests.splatsure_ns.runs import configure, prepare, train

# The default recipe with every part at work, but from the sparse points, which is quicker.
OPTIONS = {
    "model__start": "points",
    "model__lr_fraction": 0.5,
    "model__photo_blur": 0.5,
    "model__sh_degree_interval": 1,
    "model__stop_split_at": 30_000,
    "model__weight_floor": 0.5,
    "datamanager__scale": 2,
}


@pytest.fixture(autouse=True)
def prior_from_the_start(monkeypatch):
    monkeypatch.setattr("splatsure_ns.training.course._SETTLING_STEPS", 0)


@pytest.fixture
def run(tiny_capture, tmp_path_factory):
    def run(steps, change=lambda config: None, **options):
        """The pipeline, and each step's losses."""
        config = configure(tiny_capture, tmp_path_factory.mktemp("run"), steps, **OPTIONS | options)
        change(config)
        trainer, losses = prepare(config), []
        take_step = trainer.train_iteration

        def noting(step):
            outcome = take_step(step)
            losses.append({name: loss.item() for name, loss in outcome[1].items()})
            return outcome

        trainer.train_iteration = noting
        trainer.train()
        return trainer.pipeline, losses

    return run


@pytest.fixture
def few_gaussians(monkeypatch):
    """Of uneven shapes, since Adam makes whole steps out of the rounding errors in a sphere's rotation."""

    def starting_scene(*arguments):
        scene = whole_scene(*arguments)
        scene = scene[:: len(scene) // 12]
        return replace(scene, scales=0.1 + 0.1 * torch.rand_like(scene.scales), opacities=0.5 + scene.opacities)

    whole_scene = course.starting_scene
    monkeypatch.setattr(course, "starting_scene", starting_scene)


def assert_alike(ours, theirs, tolerance=1e-3):
    assert ours[1] == [pytest.approx(losses, rel=tolerance, abs=1e-7) for losses in theirs[1]]
    for name, expected in theirs[0].model.state_dict().items():
        found = ours[0].model.state_dict()[name]
        assert (
            found.shape == expected.shape and (found - expected).double().norm() <= tolerance * expected.double().norm()
        ), name
    for name, optimizer in theirs[0].course.job.optimizers.items():
        for expected, found in zip(
            optimizer.state.values(), ours[0].course.job.optimizers[name].state.values(), strict=True
        ):
            assert found["step"] == expected["step"], name
            assert (found["exp_avg"] - expected["exp_avg"]).norm() <= 10 * tolerance * expected["exp_avg"].norm(), name


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_the_fused_step_trains_as_autograd_and_torch_s_adam_do(run, few_gaussians, recipe):
    options = {"model__recipe": recipe, "model__refine_every": 5, "model__use_scale_regularization": True}
    options |= {"model__max_gauss_ratio": 1.1, "model__sh_degree_interval": 5000}
    fused, plain = run(24, **options), run(24, fused_step=False, **options)
    assert fused[0].model.means.grad is None and plain[0].model.means.grad is not None
    assert fused[0].model.num_points > 13 and fused[0].model.densifier.view_counts.any()
    assert_alike(fused, plain)


@pytest.mark.parametrize(
    "change",
    [
        lambda config: setattr(config, "log_gradients", True),
        lambda config: setattr(config, "gradient_accumulation_steps", {"quats": 2}),
        lambda config: setattr(config.optimizers["scales"]["optimizer"], "max_norm", 1.0),
        lambda config: setattr(config.optimizers["scales"]["optimizer"], "weight_decay", 0.1),
    ],
)
def test_options_that_need_the_gradients_get_them(run, few_gaussians, change):
    assert run(2, change, model__lr_fraction=1.0)[0].model.means.grad.any()


@needs_interpreter
def test_whole_steps_in_triton_match_the_cpu_s(run, few_gaussians, interpreted, monkeypatch):
    options = {"model__sr_weighting": "everywhere", "model__fit_exposure": False, "model__lr_fraction": 0.67}
    in_triton = run(3, **options)
    monkeypatch.delenv(VARIABLE)
    assert set(in_triton[1][-1]) >= {"lr_loss", "sr_loss", "surface_prior"}
    assert_alike(in_triton, run(3, **options))


class Rerunner:
    """Stands in for CUDA's recorder. A replay runs the recorded function again, on the tensors that it had then."""

    def __init__(self):
        self.recordings = self.replays = 0

    def rehearse(self, work):
        return work()

    def record(self, work):
        def replay():
            self.replays += 1
            total, losses = self.rerun(work)
            outcome[0].copy_(total)
            outcome[1].update(losses)

        outcome = torch.zeros(()), {}
        self.recordings += 1
        return replay, outcome

    def rerun(self, work):
        return work()

    def start_over(self):
        pass


def record_with(monkeypatch, recorder):
    monkeypatch.setattr("splatsure_ns.training.replay.can_record", lambda _: True)
    monkeypatch.setattr("splatsure_ns.training.replay.replay_fault", lambda _: None)
    monkeypatch.setattr("splatsure_ns.training.replay.Recorder", lambda _: recorder)
    return recorder


def test_replayed_steps_train_as_the_host_s_do_and_are_recorded_again_after_densifying(run, few_gaussians, monkeypatch):
    options = {"model__refine_every": 8, "model__sh_degree_interval": 1}
    plain, recorder = run(32, **options), record_with(monkeypatch, Rerunner())
    assert_alike(run(32, **options), plain)
    assert recorder.recordings == 2 * 4 and recorder.replays > 20  # With and without the prior's second render.


def test_no_graph_holds_memory_while_a_new_kind_of_step_runs_plainly():
    class Counting(Rerunner):
        def rehearse(self, work):
            assert not self.recordings
            return work()

        def start_over(self):
            self.recordings = 0

    recorder, state = Counting(), [torch.zeros(3)]
    replayer = Replayer(lambda *_: (torch.ones(()), {}), recorder, photos=1)
    for plan in "aaababab":
        replayer.run(plan, None, state)
    assert (recorder.recordings, recorder.replays) == (2, 6)


def test_nothing_is_recorded_while_every_other_step_still_waits():
    def step(plan, visit, capacity):
        for size in [(8, 8), (4, 4)][:plan]:
            capacity.entries(size, torch.tensor(10))
        return torch.zeros(()), {}

    recorder, state = Rerunner(), [torch.zeros(3)]
    replayer = Replayer(step, recorder, photos=20)
    for plan in [1, 2] * 30:
        replayer.run(plan, None, state)
    assert recorder.recordings == 2 and recorder.replays > 15


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "recording failed (out of order)"),
        ({"model__use_bilateral_grid": True}, "bilateral grid"),
        ({"model__recipe": "mip-splatting"}, "smooths"),
    ],
)
def test_a_step_that_cannot_be_replayed_runs_plainly_and_one_line_says_so(
    run, few_gaussians, monkeypatch, capsys, options, reason
):
    def fail(work):
        raise RuntimeError("out of order\nand more")

    options = options | {"model__lr_fraction": 1.0}
    plain = run(8, **options)
    record_with(monkeypatch, Rerunner()).record = fail
    assert_alike(run(8, **options), plain)
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "CUDA graph" in line)
    assert reason in line


def test_the_host_s_timings_are_written_only_with_its_losses(run, few_gaussians, monkeypatch):
    steps = {}
    monkeypatch.setattr(
        "nerfstudio.utils.writer.TensorboardWriter.write_scalar",
        lambda _, name, scalar, step: steps.setdefault(name, []).append(step),
    )
    run(22, model__lr_fraction=1.0)
    assert steps["Train Iter (time)"] == steps["Train Loss"] == [0, 10, 20]


def test_photos_of_two_sizes_are_not_replayed(capture_copy, tmp_path, monkeypatch, capsys):
    with transforms(capture_copy) as content:
        lens = {name: content.pop(name) for name in ("w", "h", "fl_x", "fl_y", "cx", "cy")}
        for frame in content["frames"]:
            frame.update(lens)
        content["frames"][1]["h"] -= 16
    for path in capture_copy.glob("images*/frame_0001.png"):
        photo = Image.open(path)
        photo.crop((0, 0, photo.width, photo.height * 3 // 4)).save(path)
    recorder = record_with(monkeypatch, Rerunner())
    train(configure(capture_copy, tmp_path, 6, **OPTIONS | {"model__lr_fraction": 1.0}))
    assert "the photos differ in size" in capsys.readouterr().out and not recorder.recordings


def test_a_graph_is_recorded_again_when_its_lists_run_short():
    def step(plan, visit, capacity):
        rooms.append(capacity.entries((8, 8), visit.index))
        return torch.zeros(()), {}

    rooms, recorder, state = [], Rerunner(), [torch.zeros(3)]
    replayer = Replayer(step, recorder, photos=1)
    for needed in [10_000] * 12 + [90_000] * 12:
        replayer.run("plan", Visit(torch.tensor(needed), None, None, None, None), state)
    assert rooms[12] < 90_000 < rooms[-1] and recorder.recordings == 2


class Watcher(TorchDispatchMode):
    """Notes all that a graph would hold: operations, constants, shapes, and the addresses of what came from outside."""

    def __init__(self):
        super().__init__()
        self.seen, self.faults, self.made, self.is_open = [], [], {}, True

    def describe(self, value):
        if not isinstance(value, torch.Tensor):
            return value
        address = value.untyped_storage().data_ptr()
        origin = f"made {self.made[address][0]}" if address in self.made else address
        return origin, value.storage_offset(), tuple(value.shape), value.stride(), value.dtype

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.seen.append((str(function), tree_map(self.describe, (args, kwargs))))
        reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(function.tags)
        by_number = function is torch.ops.aten.index.Tensor and args[1][0].dtype == torch.long
        if (reads and not by_number) or function is torch.ops.aten.lift_fresh.default:  # The latter is torch.tensor().
            self.faults.append(str(function))
        given = {each.untyped_storage().data_ptr() for each in tree_leaves((args, kwargs)) if torch.is_tensor(each)}
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            if (address := tensor.untyped_storage().data_ptr()) not in given:
                self.made[address] = len(self.seen), tensor.untyped_storage()  # Held, so that no address comes twice.
        return result


@needs_interpreter
def test_two_steps_of_the_default_recipe_are_the_same_work_on_other_values(
    run, few_gaussians, interpreted, monkeypatch
):
    from splat_core.kernels.gpu import Kernel

    def launch(kernel, programs, *arguments):
        """Only noted, since no value matters here."""
        if watchers and watchers[-1].is_open:
            watchers[-1].seen.append((kernel.jitted.__name__, programs, tree_map(watchers[-1].describe, arguments)))

    def watched(work):
        with Watcher() as watcher, monkeypatch.context() as patch:
            for name in ("tolist", "numpy"):  # These read memory without an operation.
                patch.setattr(torch.Tensor, name, lambda _, name=name: watcher.faults.append(name))
            watchers.append(watcher)
            outcome = work()
        watcher.is_open = False
        by_recording.setdefault(work, []).append(watcher)
        return outcome

    watchers, by_recording = [], {}
    monkeypatch.setattr(Kernel, "__call__", launch)
    monkeypatch.setattr(torch.Tensor, "new_empty", torch.Tensor.new_zeros)
    monkeypatch.setattr("splatsure_ns.training.replay.Capacity", lambda patience: Capacity(1))
    record_with(monkeypatch, Rerunner()).rerun = watched
    run(20, model__sr_weighting="everywhere", model__warmup_length=10**6)

    repeated = [steps for steps in by_recording.values() if len(steps) > 1]
    assert len(repeated) == 4  # Each stage, with and without the prior's second render.
    for first, *others in repeated:
        assert {"project_learn", "composite_backward", "aten._fft_r2c.default"} <= {entry[0] for entry in first.seen}
        assert first.faults == []
        assert all(other.seen == first.seen for other in others)

"""A machine with the pretend device: its torch.cuda, its kernels and its graphs."""

import functools
import pkgutil
import threading
import weakref
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from splat_core.device import choice, diagnosis, proof
from splat_core.kernels import backends
from splat_core.photometric import fused
from splat_core.render.cpu import backend as numba_passes
from tests.pretend_gpu.ledger import Ledger, is_on_gpu
from tests.pretend_gpu.modes import Calls, Operations, tensors_in

_PASSES = ("project", "project_backward", "learn", "composite", "composite_backward")
_STAND_INS = {f"splat_core.render.gpu.backend.{name}": getattr(numba_passes, name) for name in _PASSES}
_STAND_INS["splat_core.photometric.gpu.loss_and_gradient"] = fused.loss_and_gradient
_KEPT_ON_CPU = {"composite": (1,), "composite_backward": (1,)}  # Where the CPU's tiling is, in results and arguments.


class Machine:
    def __init__(self, monkeypatch, cache_folder):
        self.memory, self.graphs = Ledger(), weakref.WeakSet()
        self.total_bytes, self.replays = 8 * 2**30, 0
        self.obstacles = {"gsplat": "nvcc is not on PATH"}
        self._patch = monkeypatch.setattr
        monkeypatch.delenv(backends.VARIABLE, raising=False)
        self._patch("platformdirs.user_cache_path", lambda _: cache_folder)
        self._fake_torch_cuda()
        self._fake_kernels()
        for owner in ("splat_core.device.trial", "splatsure_ns.training.replay"):
            self._patch(f"{owner}.Recorder", lambda _: _Recorder(self))
        self._patch(backends, "_proved", None)
        for owner in ("splat_core.device.diagnosis", "splat_core.device.proof", "hires_splat.doctor.run"):
            self._patch(f"{owner}.installed_card", lambda: diagnosis.Card("Pretend GPU", "580.1", (8, 6)))

    def limit_to(self, free_bytes):
        self.total_bytes = self.memory.limit = free_bytes

    def allocate_as_triton(self):
        """From now on the Triton backend's own code runs, all but its launches. No value then means anything."""
        for name, real in self._real_passes.items():
            self._patch(name, real)
        self._patch("splat_core.kernels.gpu.Kernel.__call__", _nothing)
        self._patch(torch.Tensor, "new_empty", torch.Tensor.new_zeros)

    def restart(self):
        """As a new process would find things."""
        choice._choice.cache_clear()
        backends._proved = None

    @contextmanager
    def running(self):
        """Modes belong to a thread, and a custom backward pass runs without the function mode."""
        backward = torch.autograd.function.BackwardCFunction
        for owner, name in [(threading.Thread, "run"), (backward, "apply"), (backward, "apply_boxed")]:
            if hasattr(owner, name):
                self._patch(owner, name, self._within_modes(getattr(owner, name), is_thread=name == "run"))
        self.restart()
        try:
            with Calls(self.memory), Operations(self.memory):
                yield self
        finally:
            self.restart()

    def _within_modes(self, function, is_thread):
        def wrapped(*arguments):
            with Calls(self.memory), Operations(self.memory) if is_thread else nullcontext():
                return function(*arguments)

        return wrapped

    def _fake_torch_cuda(self):
        import torch._dynamo  # noqa: F401 (optimizers import it, and it would look for a real device)

        memory = self.memory
        answers = {
            "is_available": lambda: True,
            "is_bf16_supported": lambda *_, **__: True,
            "is_current_stream_capturing": lambda: False,
            "get_arch_list": lambda: ["sm_86"],
            "get_device_capability": lambda *_: (8, 6),
            "get_device_name": lambda *_: "Pretend GPU",
            "get_per_process_memory_fraction": lambda *_: 1.0,
            "mem_get_info": lambda *_: (self.total_bytes - memory.held, self.total_bytes),
            "memory_allocated": lambda *_: memory.held,
            "memory_reserved": lambda *_: memory.held,
            "max_memory_allocated": lambda *_: memory.peak,
        }
        for name, answer in (answers | dict.fromkeys(("empty_cache", "synchronize", "set_device"), _nothing)).items():
            self._patch(torch.cuda, name, answer)
        self._patch("torch.accelerator.current_stream", lambda *_: SimpleNamespace(is_capturing=lambda: False))

    def _fake_kernels(self):
        """The CPU's stand in for Triton's."""
        for owner in (backends, proof):
            self._patch(owner, "obstacle", self.obstacles.get)
        self._real_passes = {name: pkgutil.resolve_name(name) for name in _STAND_INS}
        for name, stand_in in _STAND_INS.items():
            self._patch(name, self._as_kernel(stand_in))

    def _as_kernel(self, function):
        def visible(values):
            hidden = _KEPT_ON_CPU.get(function.__name__, ())
            return [value for place, value in enumerate(values) if place not in hidden]

        @functools.wraps(function)
        def kernel(*arguments):
            checked = visible(arguments) if function.__name__ == "composite_backward" else arguments
            if not all(map(is_on_gpu, tensors_in(checked))):
                self.memory.note(f"the kernel {function.__name__} reads the CPU")
            with torch._C.DisableTorchFunction(), _disable_current_modes():
                result = function(*arguments)
            for tensor in tensors_in(visible(result) if isinstance(result, tuple) else result):
                self.memory.admit(tensor)
            return result

        return kernel


class _Recorder:
    """A replay runs the recorded function again, under the rules of a recording."""

    def __init__(self, machine):
        self._machine, self._last = machine, None

    def rehearse(self, work):
        self._last = work()
        return self._last

    def record(self, work):
        machine, outcome = self._machine, tree_map_only(torch.Tensor, torch.zeros_like, self._last)

        def replay():
            machine.replays += 1
            machine.memory.is_recording = True
            try:
                _fill(outcome, work())
            finally:
                machine.memory.is_recording = False

        machine.graphs.add(replay)
        return replay, outcome

    def start_over(self):
        pass


def _fill(outcome, new):
    if isinstance(outcome, tuple):
        for pair in zip(outcome, new, strict=True):
            _fill(*pair)
    elif isinstance(outcome, dict):
        outcome.update(new)
    else:
        outcome.copy_(new)


def _nothing(*_):
    pass

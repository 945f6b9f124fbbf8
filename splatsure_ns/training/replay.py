"""Replaying the training step as a CUDA graph, which spares the host hundreds of launches a step."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

from splat_core.device.proof import replay_fault
from splat_core.errors import first_line
from splat_core.images.resampling import Size
from splat_core.kernels.graphs import Recorder
from splat_core.render.capacity import Capacity
from splatsure_ns.training.step import Losses, Plan, TrainingStep, Visit

Outcome = tuple[Tensor, Losses]
_STEPS_BETWEEN_LOOKS = 10  # At the capacity. The host reads the loss back as often.


def _say_not_replayed(reason: str) -> None:
    print(f"Steps are launched one by one, not replayed as a CUDA graph: {reason}.")


def _mapped(record: Any, function: Callable[[Tensor], Any]) -> Any:
    """A nest of dataclasses, with something else for each tensor."""
    if is_dataclass(record) and not isinstance(record, type):
        return replace(record, **{each.name: _mapped(getattr(record, each.name), function) for each in fields(record)})
    return function(record) if isinstance(record, Tensor) else record


def _tensors(record: Any) -> list[Tensor]:
    found: list[Tensor] = []
    _mapped(record, found.append)
    return found


@dataclass(frozen=True)
class _Recording:
    inputs: list[Tensor]
    replay: Callable[[], None]
    outcome: Outcome


class Replayer:
    """Each kind of step runs plainly until it has once gone by without a wait. It is then recorded, and replayed."""

    def __init__(self, step: Callable[[Plan, Visit, Capacity], Outcome], recorder: Recorder, photos: int) -> None:
        self._step, self._recorder, self._capacity = step, recorder, Capacity(patience=photos)
        self._rehearsed: set[Hashable] = set()
        self._recordings: dict[Hashable, _Recording] = {}
        self._places: list[tuple[int, int]] = []
        self._photos, self._steps, self._has_failed, self._has_just_waited = photos, 0, False, False
        # The photos come in shuffled epochs, and any stretch of two holds a whole one.
        self._round_start, self._round_length = 0, 2 * photos

    def run(self, plan: Plan, visit: Visit, state: Iterable[Tensor]) -> Outcome:
        """`state` is each tensor that a step keeps and that may be replaced between steps, the centres first."""
        self._drop_what_is_stale([(tensor.data_ptr(), len(tensor)) for tensor in state])
        kind = plan, _mapped(visit, lambda tensor: (tensor.shape, tensor.dtype))
        # While every other step still waits, a graph would be dropped again at once.
        is_worth_it = not (self._has_failed or self._has_just_waited)
        if is_worth_it and kind in self._rehearsed and kind not in self._recordings:
            self._record(kind, plan, visit)
        if recording := self._recordings.get(kind):
            for own, given in zip(recording.inputs, _tensors(visit), strict=True):
                own.copy_(given)
            recording.replay()
            return recording.outcome
        self.drop_graphs()  # Their memory and a plain step's might not fit together.
        waits = self._capacity.waits
        outcome = self._recorder.rehearse(lambda: self._step(plan, visit, self._capacity))
        self._has_just_waited = self._capacity.waits > waits
        if not self._has_just_waited:
            self._rehearsed.add(kind)
        return outcome

    def _drop_what_is_stale(self, places: list[tuple[int, int]]) -> None:
        """A graph holds addresses and sizes."""
        self._steps += 1
        if places != self._places or (self._steps % _STEPS_BETWEEN_LOOKS == 0 and self._capacity.is_tight()):
            ends_round = self._steps >= self._round_start + self._round_length
            self._capacity.refit(places[0][1] / (self._places or places)[0][1], ends_round)
            self._round_start = self._steps if ends_round else self._round_start
            self._places = places
            self._drop_all()

    def forget(self) -> None:
        """The graphs, and how long their lists were."""
        self._drop_all()
        self._capacity = Capacity(patience=self._photos)

    def _drop_all(self) -> None:
        self._rehearsed.clear()
        self.drop_graphs()

    def drop_graphs(self) -> None:
        """Always all together: freeing one frees cuBLAS's workspace, which the others use (pytorch#193402)."""
        if self._recordings:
            self._capacity.is_tight()  # For its wait: no replay may be in flight.
        self._recordings.clear()
        self._recorder.start_over()

    def _record(self, kind: Hashable, plan: Plan, visit: Visit) -> None:
        own = _mapped(visit, Tensor.clone)
        try:
            replay, outcome = self._recorder.record(lambda: self._step(plan, own, self._capacity))
        except Exception as error:  # A fault of the step's own will show again when it runs plainly.
            _say_not_replayed(f"recording failed ({first_line(error)})")
            self._has_failed = True
            self._drop_all()
        else:
            self._recordings[kind] = _Recording(_tensors(own), replay, outcome)


def can_record(device: torch.device) -> bool:
    return device.type == "cuda"


def replayer_for(step: TrainingStep, device: torch.device, sizes: list[Size], obstacle: str | None) -> Replayer | None:
    """Where the device could record, but this step cannot be recorded, it says why."""
    if not can_record(device):
        return None
    if reason := obstacle or ("the photos differ in size" if len(set(sizes)) > 1 else replay_fault(device)):
        _say_not_replayed(reason)
        return None
    return Replayer(step.whole, Recorder(device), len(sizes))

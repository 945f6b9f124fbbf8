"""Compiling plain functions as Triton kernels, and launching them on their tensors' device."""

import inspect
from collections.abc import Callable, Mapping
from types import GenericAlias
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl

from splat_core.kernels import portable
from splat_core.kernels.exclusive import exclusively
from splat_core.kernels.portable import Dialect

Pointer: TypeAlias = Any
"""To a contiguous tensor."""
Block: TypeAlias = Any
"""Values that a program's threads hold between them."""


def _absolute(x: Block) -> Block:
    return tl.abs(x)


def _ceil(x: Block) -> Block:
    return tl.ceil(x)


def _floor(x: Block) -> Block:
    return tl.floor(x)


def _log(x: Block) -> Block:
    return tl.log(x)


def _sqrt(x: Block) -> Block:
    return tl.sqrt(x)


def _where(condition: Block, a: Block, b: Block) -> Block:
    return tl.where(condition, a, b)


def _maximum(a: Block, b: Block) -> Block:
    return tl.maximum(a, b)


def _minimum(a: Block, b: Block) -> Block:
    return tl.minimum(a, b)


class _TritonDialect(Dialect):
    def first_scope(self, known: Mapping[str, Any]) -> dict[str, Any]:
        """Triton looks up the names in annotations too, and accepts only its own types there."""
        aliases = [name for name, value in known.items() if value is Any or isinstance(value, GenericAlias)]
        return dict.fromkeys(aliases, tl.tensor) | {"tl": tl}

    def meaning(self, value: Any) -> Any:
        return tl.constexpr(value) if isinstance(value, int | float) else super().meaning(value)

    def translated(self, function: Any) -> Any:
        copy = super().translated(function)
        copy.__annotations__ = {name: kind for name, kind in function.__annotations__.items() if kind is tl.constexpr}
        return copy


# Wrapped, since the interpreter replaces Triton's functions only where they are looked up in `tl`.
_dialect = _TritonDialect(triton.jit, {getattr(portable, name): globals()[f"_{name}"] for name in portable.PRIMITIVES})


class Kernel:
    """Called with the number of programs, then the function's arguments. The first of those must be a tensor."""

    def __init__(self, function: Callable[..., None], warps: int) -> None:
        self._kinds = {name: each.annotation for name, each in inspect.signature(function).parameters.items()}
        self._warps = warps
        # Or Triton would compile again, in the middle of a run, when a size becomes 1 or a multiple of 16.
        sizes = [name for name, kind in self._kinds.items() if kind is int]
        self.jitted = triton.jit(_dialect.translated(function), do_not_specialize=sizes)

    def __call__(self, programs: int, *arguments: Any) -> None:
        device, checked = arguments[0].device, []
        for (name, kind), value in zip(self._kinds.items(), arguments, strict=True):
            if kind is Pointer and not (value.is_contiguous() and value.device == device):
                raise ValueError(f"{name} must be a contiguous tensor on {device}.")
            checked.append(kind(value) if kind is int or kind is float else value)

        def launch() -> None:
            with torch.cuda.device_of(arguments[0]):  # Triton takes the current device, and its current stream.
                self.jitted[(programs,)](*checked, num_warps=self._warps)

        exclusively(launch)


def kernel(warps: int = 4) -> Callable[[Callable[..., None]], Kernel]:
    """The function may call plain functions and read numeric constants. Flags are annotated as `int`."""
    return lambda function: Kernel(function, warps)


def programs_for(count: int, block: int) -> int:
    return (count + block - 1) // block


@kernel(warps=1)
def _count_up(values: Pointer) -> None:
    tl.store(values + tl.arange(0, 32), tl.arange(0, 32))


def try_out(device: torch.device) -> None:
    """Raises whatever keeps Triton from running here, such as a missing C compiler or too old a driver."""
    values = torch.zeros(32, dtype=torch.int32, device=device)
    _count_up(1, values)
    if values.tolist() != list(range(32)):
        raise RuntimeError("a trial kernel gave a wrong result")

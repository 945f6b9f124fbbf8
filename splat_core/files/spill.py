"""Tensors that memory has no room for, kept raw on disk so that reading them back is a plain copy."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias

import torch
from torch import Tensor

from splat_core.errors import UserError

Parts: TypeAlias = Sequence[Tensor | None]

_DISK_RESERVE = 10e9  # Bytes left for checkpoints.


class Spill:
    """Its folder, whose name starts with `prefix`, goes with it. That of a killed process goes with the next one."""

    def __init__(self, parent: Path, prefix: str) -> None:
        for leftover in parent.glob(f"{prefix}*"):
            shutil.rmtree(leftover)
        self._folder = TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True)
        self._layouts: dict[int, Parts] = {}

    def __contains__(self, index: int) -> bool:
        return index in self._layouts

    def offer(self, index: int, parts: Parts) -> None:
        """Keeps them if the disk has room."""
        if shutil.disk_usage(self._folder.name).free < _DISK_RESERVE:
            return
        dense = [None if part is None else part.to("cpu", copy=True) for part in parts]
        try:
            with self._path(index).open("wb") as file:
                file.writelines(_memory_of(part) for part in dense if part is not None)
        except OSError:  # A quota does not show in the free space.
            self._path(index).unlink(missing_ok=True)
        else:
            self._layouts[index] = [None if part is None else part.to("meta") for part in dense]

    def reader(self, index: int, pinned: bool) -> Callable[[], Parts]:
        """Allocates now, so that the reading makes no CUDA call. An upload from pinned memory need not wait."""
        parts = [
            None if layout is None else torch.empty_like(layout, device="cpu", pin_memory=pinned)
            for layout in self._layouts[index]
        ]
        path, buffers = self._path(index), [_memory_of(part) for part in parts if part is not None]

        def read() -> Parts:
            try:
                with path.open("rb") as file:
                    if any(file.readinto(buffer) < len(buffer) for buffer in buffers):
                        raise OSError("it is cut short")
            except OSError as error:
                raise UserError(f"{path} cannot be read ({error}). Resume the run to make it again.") from error
            return parts

        return read

    def _path(self, index: int) -> Path:
        return Path(self._folder.name) / f"{index}.raw"


def _memory_of(dense: Tensor) -> memoryview:
    """Its bytes as they lie, whatever the order of its axes."""
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy().data

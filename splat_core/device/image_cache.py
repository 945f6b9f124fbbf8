"""Images for training, each kept as near to the device as there is room for."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from splat_core.cache import BudgetCache
from splat_core.device.memory import available_bytes, unless_memory_runs_out

DEVICE_SHARE = 0.08
"""Of a GPU's memory. An upload costs little, and the rest is better spent on Gaussians."""
Item = TypeVar("Item", bound="_Tensors")


class _Tensors(Protocol):
    @property
    def nbytes(self) -> int: ...

    def parts(self) -> list[Tensor]: ...

    def map(self: Item, function: Callable[[Tensor], Tensor]) -> Item: ...


@dataclass(frozen=True)
class _Pinned:
    item: Any
    nbytes: int


class ImageCache:
    """Beside a GPU, the host's share is pinned, so that an upload need not wait."""

    def __init__(self, device: torch.device, on_host: BudgetCache) -> None:
        room = 0 if device.type == "cpu" else min(on_host.budget_bytes, int(DEVICE_SHARE * available_bytes(device)))
        self._device, self._on_host, self._on_device = device, on_host, BudgetCache(room)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._on_device or key in self._on_host

    @property
    def bytes_on_device(self) -> int:
        return self._on_device.budget_bytes - self._on_device.free_bytes

    def get(self, key: Hashable, load: Callable[[], Item], may_stay: bool = True) -> Item:
        """On the device, as `load` gives it. `may_stay` is whether it may be kept on a GPU."""
        if self._device.type == "cpu":
            return self._on_host.get(key, load)
        if key in self._on_host:
            pinned: Item = self._on_host[key].item
            return pinned.map(lambda part: part.to(self._device, non_blocking=True))
        item = self._on_device.get(key, load) if may_stay else load()
        if key not in self._on_device:
            self._offer_to_host(key, item)
        return item

    def leave_device(self) -> None:
        """For good. What was there is loaded again when it is next wanted."""
        self._on_device = BudgetCache(0)

    def forget(self, key: Hashable) -> None:
        self._on_host.forget(key)

    def _offer_to_host(self, key: Hashable, item: Item) -> None:
        cost = sum(1 << (part.nbytes - 1).bit_length() for part in item.parts())  # torch rounds pinned memory up so.
        if cost > self._on_host.free_bytes:
            return
        with unless_memory_runs_out():  # Windows lets a program pin only so much.
            self._on_host.get(key, lambda: _Pinned(item.map(_pinned), cost))


def _pinned(tensor: Tensor) -> Tensor:
    """With the same layout."""
    return torch.empty_like(tensor, device="cpu", pin_memory=True).copy_(tensor)

"""Reading the authors' Lightning pickles safely."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor, nn

from splat_core.errors import UserError
from splat_core.files.torch_files import read_torch_file, weights_in

Module = TypeVar("Module", bound=nn.Module)


class Checkpoint:
    """A state dict under the authors' names."""

    def __init__(self, path: Path, tensors: dict[str, Tensor]) -> None:
        self.path, self.tensors = path, tensors

    @staticmethod
    def open(path: Path, verify: bool = False) -> "Checkpoint":
        """Maps the file into memory. `verify` reads all of it against its checksums."""
        way_out = f"Delete {path.resolve()} and download it again."
        contents = read_torch_file(path, way_out, mmap=True, verify=verify, skip_classes=True)
        return Checkpoint(path, weights_in(contents))

    def width(self, block: str) -> int:
        """The output channels of most tensors in a block, so that one misshapen tensor is blamed for itself."""
        widths = [len(tensor) for key, tensor in self.tensors.items() if key.startswith(block) and tensor.ndim]
        if not widths:
            raise self._mismatch([f"{block}* is missing"])
        return statistics.mode(widths)

    def has(self, prefix: str) -> bool:
        return any(key.startswith(prefix) for key in self.tensors)

    def load(self, build: Callable[[], Module], prefix: str, rename: Callable[[str], str] = str) -> Module:
        """Build a module around the tensors under `prefix`, without copying them. Each that it needs must be there.

        Others are passed over, as the authors do. `rename` gives their name for one of the module's.
        """
        with torch.device("meta"):
            module = build()
        state, faults = {}, []
        for name, blank in module.state_dict().items():
            key = prefix + rename(name)
            if (tensor := self.tensors.get(key)) is None:
                faults.append(f"{key} is missing")
            elif tensor.shape in (blank.shape, (*blank.shape, 1, 1)):  # diffusers has linear layers for some 1x1s.
                state[name] = tensor.reshape(blank.shape)
            else:
                faults.append(f"{key} has shape {list(tensor.shape)} in place of {list(blank.shape)}")
        if faults:
            raise self._mismatch(faults)
        module.load_state_dict(state, assign=True)
        return module.eval().requires_grad_(False)

    def _mismatch(self, faults: list[str]) -> UserError:
        more = f"; and {len(faults) - 5} more" if len(faults) > 5 else ""
        return UserError(
            f"{self.path} does not fit StableSR: {'; '.join(faults[:5])}{more}. "
            "Use the authors' full checkpoint (not a webui_* file)."
        )

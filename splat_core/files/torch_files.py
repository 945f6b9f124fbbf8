"""Reading what `torch.save` wrote. Nothing in such a file is executed."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from splat_core.errors import UserError


class _Inert:
    """Stands in for a foreign class, so that it is neither imported nor run."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_torch_file(
    path: Path, way_out: str = "Fetch it again.", mmap: bool = False, verify: bool = False, skip_classes: bool = False
) -> Any:
    """Tensors and plain containers, on the CPU.

    `verify` reads the whole file against its checksums. `skip_classes` passes over other objects, such as
    Lightning's callbacks, which would otherwise make the file unreadable.
    """
    try:
        if verify:
            with zipfile.ZipFile(path) as archive:
                if member := archive.testzip():
                    raise zipfile.BadZipFile(f"{member} fails its checksum")
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if skip_classes else []
        with torch.serialization.safe_globals([(_Inert, name) for name in foreign]):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except FileNotFoundError as error:
        raise UserError(f"{path} does not exist.") from error
    except Exception as error:  # Unpickling damaged bytes can raise anything.
        # torch's own messages advise loading the file unsafely.
        cause = error if isinstance(error, zipfile.BadZipFile | OSError) else type(error).__name__
        raise UserError(
            f"{path} cannot be read: it is cut short, damaged or not a checkpoint of plain tensors ({cause}). {way_out}"
        ) from error


def weights_in(contents: Any) -> dict[str, torch.Tensor]:
    """A file's state dict, bare or as Lightning wraps it. Empty if the file holds something else."""
    return dict(contents.get("state_dict", contents)) if isinstance(contents, dict) else {}

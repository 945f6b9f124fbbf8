"""Reading and writing the sweep's weights."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from rosplat_ns.backbones.sweep.backbone import SweepBackbone
from splat_core.errors import UserError
from splat_core.files.atomic import atomic_write

SHIPPED_WEIGHTS = Path(__file__).with_name("sweep.safetensors")
FORMAT = "hires-splat sweep 1"


def load_sweep(path: Path | None = None) -> SweepBackbone:
    """By default with the shipped weights."""
    path = path or SHIPPED_WEIGHTS
    way_out = "Give a file that `save_sweep` wrote, or none for the shipped weights."
    backbone = SweepBackbone()
    try:
        with safe_open(path, "pt") as file:
            found = (file.metadata() or {}).get("format")
        if found != FORMAT:
            raise UserError(f"{path} has the format {found!r}, not {FORMAT!r}. {way_out}")
        backbone.load_state_dict(load_file(path))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise UserError(f"{path} cannot be read as sweep weights ({error}). {way_out}") from error
    return backbone


def save_sweep(backbone: SweepBackbone, path: Path) -> None:
    """In half precision."""
    tensors = {name: values.cpu().half().contiguous() for name, values in backbone.state_dict().items()}
    with atomic_write(path) as file:
        file.write(save(tensors, {"format": FORMAT}))

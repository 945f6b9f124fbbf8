"""From the name that the user gave to an upsampler. Each one's libraries are imported only once it is chosen."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from splat_core.errors import UserError
from splatsure_ns.upsamplers.config import DIFFUSERS_PREFIX, OPTION, STABLESR_NAMES, UpsamplerConfig
from splatsure_ns.upsamplers.interface import Upsampler
from splatsure_ns.upsamplers.photo import Photo


def choose_upsampler(config: UpsamplerConfig, photos: Sequence[Photo], scale: int) -> Upsampler:
    if config.name == "builtin":
        from splatsure_ns.upsamplers.builtin import BuiltinUpsampler

        return BuiltinUpsampler(config, photos, scale)
    if config.name in STABLESR_NAMES:
        from splatsure_ns.upsamplers.stablesr.upsampler import StableSrUpsampler

        return StableSrUpsampler(config, scale)
    if config.name.startswith(DIFFUSERS_PREFIX):
        from splatsure_ns.upsamplers.diffusers_pipeline import DiffusersUpsampler

        return DiffusersUpsampler(config)
    if Path(config.name).is_file():
        from splatsure_ns.upsamplers.spandrel_checkpoint import SpandrelUpsampler

        return SpandrelUpsampler(config)
    raise UserError(f"'{config.name}' is not an upsampler's name, a file or a folder.")


@contextmanager
def naming_alternatives() -> Iterator[None]:
    """We never fall back to another upsampler, so each failure tells the user how to choose one."""
    try:
        yield
    except UserError as error:
        raise UserError(
            f"{error}\nTo use another upsampler, set {OPTION}.name to builtin (no download), "
            f"{', '.join(STABLESR_NAMES)}, a checkpoint file that spandrel loads (SwinIR, Real-ESRGAN, ...), "
            f"a folder of images already upscaled, or {DIFFUSERS_PREFIX}REPO_OR_FOLDER."
        ) from error

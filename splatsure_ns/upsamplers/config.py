"""The `--pipeline.upsampler.*` options. Saved runs refer to this module by name."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import platformdirs
import torch

from splat_core.errors import UserError, require_options

OPTION = "--pipeline.upsampler"
DIFFUSERS_PREFIX = "diffusers:"
AUTO, BUILTIN, TURBO = "auto", "builtin", "stablesr-turbo"
STABLESR_NAMES = ("stablesr", TURBO, "stablesr-768v")

ColorFix = Literal["wavelet", "adain", "none"]


@dataclass(frozen=True)
class Kind:
    network: str | None
    """Its class in this package, which is imported only once it is chosen. A folder of images has none."""
    restores: bool = False
    """It has learned to undo blur and compression."""
    diffuses: bool = False
    weight_bytes: float = 0.0
    pixel_bytes: float = 0.0
    """On a GPU, for each output pixel of a tile. Both are 0 where they are small or unknown."""


_STABLESR = Kind("stablesr.upsampler:StableSrUpsampler", diffuses=True, weight_bytes=2.7e9, pixel_bytes=6000)
NAMED_KINDS = {BUILTIN: Kind("builtin:BuiltinUpsampler", restores=True)} | dict.fromkeys(STABLESR_NAMES, _STABLESR)


@dataclass
class UpsamplerConfig:
    """How the training photos are enlarged."""

    name: str = "auto"
    """auto (on CUDA stablesr-turbo if it fits the card and is quick enough, or stablesr for the recipe 'paper'; else
    builtin); builtin (small and faithful, no download); stablesr, stablesr-turbo or stablesr-768v (a 7.4 GB download,
    non-commercial); a checkpoint file that spandrel loads (SwinIR, Real-ESRGAN, ...); a folder of images already
    upscaled, named like the photos; or diffusers:REPO_OR_FOLDER."""
    selective: bool | None = None
    """Upscale only the tiles that carry SR weight. Unset, the default recipe does; the others upscale everything."""
    kept_weight: float = 0.95
    """The share of all photos' SR weight that selective upsampling must cover."""
    tile_size: int | None = None
    """The longest side that the network sees at once, in photo pixels. Lower it to save memory. Unset, it suits the
    upsampler and the GPU."""
    tile_context: int | None = None
    """Photo pixels that the network sees around each tile, rounded up to a multiple of 8. Unset, it suits the
    upsampler."""
    steps: int | None = None
    """Denoising steps. Unset: 50 for StableSR (the paper uses 200), 4 for its Turbo model, and a diffusers pipeline's
    own default."""
    seed: int = 0
    """Seeds the diffusion noise, together with each photo's pixels."""
    half_precision: bool = True
    """Run diffusion models in float16 on CUDA. StableSR's autoencoder always stays in float32."""
    cache_dir: Path | None = None
    """Where upscaled images are kept between runs. Unset, the user's cache folder (~/.cache/hires-splat on Linux)."""
    cache_gigabytes: float = 5.0
    """Past this, the least recently used of them are removed. Any that is unused for 30 days goes too."""
    stablesr_dir: Path | None = None
    """A folder with the StableSR authors' .ckpt files under their own names. Unset, they come from Hugging Face."""
    cfw_weight: float = 0.5
    """StableSR's w (paper: 0.5), from 0 to 1. Higher follows the photo more closely; 0 needs no CFW file."""
    color_fix: ColorFix = "wavelet"
    """How StableSR's colours are matched to the photo's. The StableSR paper uses adain."""
    latent_tile: int | None = None
    """The side of StableSR's sampling tiles, in latent pixels (8 output pixels each), a multiple of 8. Unset, the size
    that the model was trained at: 64, or 96 for 768v."""

    def resolved(self, device: torch.device | str, turbo: bool = True) -> "UpsamplerConfig":
        """A copy that means the same on any device and from any working directory.

        Where 'auto' may become Turbo it stays, since that takes the photos and a trial to decide.
        """
        name = self.name
        if name == AUTO:
            on_cuda = AUTO if turbo else "stablesr"
            name = on_cuda if torch.device(device).type == "cuda" else BUILTIN
        elif name.startswith(DIFFUSERS_PREFIX):
            source = name.removeprefix(DIFFUSERS_PREFIX)
            if source and _absolute(source).is_dir():
                name = f"{DIFFUSERS_PREFIX}{_absolute(source)}"
        elif name and name not in NAMED_KINDS:
            name = str(_absolute(name))
        return replace(
            self,
            name=name,
            cache_dir=self.cache_dir and _absolute(self.cache_dir),
            stablesr_dir=self.stablesr_dir and _absolute(self.stablesr_dir),
        )

    def kind(self) -> Kind:
        """Once it is resolved."""
        if self.name in NAMED_KINDS:
            return NAMED_KINDS[self.name]
        if self.name.startswith(DIFFUSERS_PREFIX):
            return Kind("diffusers_pipeline:DiffusersUpsampler", diffuses=True)
        if not (self.name and Path(self.name).exists()):
            raise UserError(f"{OPTION}.name {self.name} is no file or folder, nor one of {', '.join(NAMED_KINDS)}.")
        return Kind(None if Path(self.name).is_dir() else "spandrel_checkpoint:SpandrelUpsampler")

    def cache_folder(self) -> Path:
        return (self.cache_dir or platformdirs.user_cache_path("hires-splat")) / "upsampled"

    def validate(self) -> None:
        tile = self.latent_tile
        rules = [
            ("kept-weight", 0 < self.kept_weight <= 1, "above 0 and at most 1"),
            ("cfw-weight", 0 <= self.cfw_weight <= 1, "from 0 to 1"),
            ("cache-gigabytes", self.cache_gigabytes >= 0, "0 or more"),
            ("steps", self.steps is None or self.steps >= 2, "at least 2"),
            ("tile-context", self.tile_context is None or self.tile_context >= 0, "0 or more"),
            ("latent-tile", tile is None or (tile > 0 and tile % 8 == 0), "a positive multiple of 8"),
        ]
        require_options(OPTION, rules)


def _absolute(path: Path | str) -> Path:
    return Path(path).expanduser().absolute()

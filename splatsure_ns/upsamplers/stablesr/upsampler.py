"""StableSR behind the upsampler interface."""

from dataclasses import astuple
from pathlib import Path

import torch

from splat_core.errors import UserError
from splat_core.files.digests import file_digest
from splatsure_ns.upsamplers.config import OPTION, UpsamplerConfig
from splatsure_ns.upsamplers.interface import Network, diffusion_dtype
from splatsure_ns.upsamplers.stablesr.checkpoint import Checkpoint
from splatsure_ns.upsamplers.stablesr.networks import TEXT, UNET, Networks, load_networks
from splatsure_ns.upsamplers.stablesr.pipeline import PIXELS_PER_LATENT, Settings, StableSrPipeline
from splatsure_ns.upsamplers.stablesr.releases import CFW_FILE, CLIP_FILE, RELEASES, locate
from splatsure_ns.upsamplers.tiles.tiling import Tiling

# In output pixels: twice the reach of the wavelet colour fix.
_CONTEXT = 64


class StableSrUpsampler:
    def __init__(self, config: UpsamplerConfig, scale: int, *_: object) -> None:
        self.config, self.release = config, RELEASES[config.name]
        self.settings = Settings(
            scale,
            steps=config.steps or self.release.steps,
            prediction_type=self.release.prediction_type,
            latent_tile=config.latent_tile or self.release.latent_tile,
            color_fix=config.color_fix,
        )
        if self.settings.steps > 1000:
            raise UserError(f"{OPTION}.steps must be at most 1000 for StableSR.")
        self.tiling = Tiling.configured(
            config,
            largest=self.release.largest_crop // scale,
            context=_CONTEXT // scale,
            smallest=self.settings.latent_tile * PIXELS_PER_LATENT // scale,
        )

    def check(self) -> None:
        self._networks(verify=True)

    def recipe(self) -> tuple[object, ...]:
        files = [file_digest(path) for path in self._paths()]
        config = self.config
        return "stablesr", files, astuple(self.settings), float(config.cfw_weight), config.half_precision, config.seed

    def load(self, device: torch.device) -> Network:
        return StableSrPipeline(self._networks(), self.settings, device, diffusion_dtype(self.config, device))

    def _paths(self) -> list[Path]:
        files = [self.release.file, CFW_FILE] if self.config.cfw_weight else [self.release.file]
        return [locate(file, self.config.stablesr_dir) for file in files]

    def _networks(self, verify: bool = False) -> Networks:
        main, *cfw = (Checkpoint.open(path, verify) for path in self._paths())
        # The authors load their file over OpenCLIP's, and so would not notice that it has no text encoder.
        lacks_text = main.has(UNET) and not main.has(TEXT)
        clip = Checkpoint.open(locate(CLIP_FILE, self.config.stablesr_dir), verify) if lacks_text else None
        return load_networks(main, cfw[0] if cfw else None, self.config.cfw_weight, clip)

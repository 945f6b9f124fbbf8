"""StableSR from a small image to a large one."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from splatsure_ns.upsamplers.config import ColorFix
from splatsure_ns.upsamplers.interface import Images, require_picture
from splatsure_ns.upsamplers.stablesr.color import fix_colors
from splatsure_ns.upsamplers.stablesr.layers import Features, Latents
from splatsure_ns.upsamplers.stablesr.networks import Networks
from splatsure_ns.upsamplers.stablesr.sampling import make_scheduler, noise_like, sample

PIXELS_PER_LATENT = 8
_LATENT_SCALE = 0.18215
_SIDE_MULTIPLE = 32


@dataclass(frozen=True)
class Settings:
    scale: int
    steps: int
    prediction_type: str
    latent_tile: int
    color_fix: ColorFix


@dataclass(frozen=True)
class _Encoded:
    """What one image keeps while it is denoised."""

    source: Images
    enlarged: Images
    """Bicubically, in [-1, 1], and padded."""
    height: int
    width: int
    latent: Latents
    features: dict[int, Features]


class StableSrPipeline:
    def __init__(self, networks: Networks, settings: Settings, device: torch.device, dtype: torch.dtype) -> None:
        """`dtype` is for the denoising networks. The autoencoder overflows in float16, so it stays in float32."""
        self.settings = settings
        self.context = networks.text.float()().to(device, dtype)
        self.encoder = networks.encoder.to(device, dtype)
        self.unet = networks.unet.to(device, dtype)
        self.autoencoder = networks.autoencoder.to(device, torch.float32)
        self.scheduler = make_scheduler(settings.steps, settings.prediction_type)

    @torch.no_grad()
    def __call__(self, images: Sequence[Images], generators: Sequence[torch.Generator]) -> list[Images]:
        """Enlarges by the scale, or by more where the result would not fill one tile.

        Only the denoiser works on all images at once. The autoencoder needs gigabytes for a single one.
        """
        encoded = [self._encode(image, generator) for image, generator in zip(images, generators, strict=True)]
        photos = [each.latent for each in encoded]
        restored = sample(self.predict, photos, self.scheduler, self.settings.latent_tile, generators)
        return [self._decode(latent, each) for latent, each in zip(restored, encoded, strict=True)]

    def _encode(self, image: Images, generator: torch.Generator) -> _Encoded:
        factor = max(self.settings.scale, self.settings.latent_tile * PIXELS_PER_LATENT / min(image.shape[2:]))
        height, width = (int(side * factor) for side in image.shape[2:])
        enlarged = _pad(F.interpolate(2 * image - 1, (height, width), mode="bicubic").clamp(-1, 1))
        moments, features = self.autoencoder.encode(enlarged)
        mean, log_variance = moments.chunk(2, dim=1)
        latent = _LATENT_SCALE * (mean + (log_variance.clamp(-30, 20) / 2).exp() * noise_like(mean, generator))
        return _Encoded(image, enlarged, height, width, latent, features)

    def _decode(self, restored: Latents, photo: _Encoded) -> Images:
        decoded = self.autoencoder.decode(restored / _LATENT_SCALE, photo.features)
        require_picture((decoded + 1) / 2, photo.source)  # The colour fix would pass black off as a blurred picture.
        fixed = fix_colors(decoded, photo.enlarged, self.settings.color_fix)
        return ((fixed[..., : photo.height, : photo.width] + 1) / 2).clamp(0, 1)

    def predict(self, noisy: Latents, photo: Latents, timestep: int) -> Latents:
        timesteps = torch.full((len(noisy),), timestep, device=noisy.device)
        guidance = self.encoder(photo.to(self.context.dtype), timesteps)
        return self.unet(noisy.to(self.context.dtype), timesteps, self.context, guidance).float()


def _pad(image: Images) -> Images:
    """As the authors do: if one side needs padding, the other gets some too."""
    bottom, right = (_SIDE_MULTIPLE - side % _SIDE_MULTIPLE for side in image.shape[2:])
    if bottom == right == _SIDE_MULTIPLE:
        return image
    return F.pad(image, (0, right, 0, bottom), mode="reflect")

"""The built-in upsampler: a small network that learns to restore the capture's own photos from spoilt copies.

A copy is shrunk, and then given the blur, noise and compression that the photos have.
"""

from collections.abc import Sequence

import safetensors.torch
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn
from tqdm import trange

from splat_core.files.atomic import atomic_write
from splat_core.files.digests import digest
from splat_core.images.resampling import resize_planes
from splat_core.muon import Muon
from splatsure_ns.photos.flaws import Flaws
from splatsure_ns.upsamplers.config import UpsamplerConfig
from splatsure_ns.upsamplers.interface import Images, Network, Photo
from splatsure_ns.upsamplers.tiles.cache import VERSION
from splatsure_ns.upsamplers.tiles.tiling import Tiling

_WIDTH = 32
_BLOCKS = 4
_PATCH = 16  # In shrunk pixels.
_BATCH = 8
_MOST_STEPS = 1000
_MOST_PHOTOS = 100
_MUON_RATE = 3.5355e-3
_ADAM_RATE = 5e-3
_BLUR_SPREAD = 0.5  # Of the variance, to either side.


class BuiltinUpsampler:
    def __init__(self, config: UpsamplerConfig, photos: Sequence[Photo], scale: int, flaws: Flaws) -> None:
        self.config, self.scale, self.flaws = config, scale, flaws
        self.tiling = Tiling.configured(config, largest=512, context=8)
        self.photos = [photos[index] for index in range(0, len(photos), len(photos) // _MOST_PHOTOS + 1)]

    def check(self) -> None:
        """It needs nothing but the photos."""

    def recipe(self) -> tuple[object, ...]:
        lessons = digest(*(tensor for photo in self.photos for tensor in (photo.pixels, photo.mask)))
        return "builtin", lessons, self.config.steps, self.config.seed, self.flaws

    def load(self, device: torch.device) -> Network:
        """The weights are cached too, for a later run that wants other tiles."""
        path = self.config.cache_folder() / f"{digest(VERSION, self.scale, *self.recipe())}.safetensors"
        torch.default_generator.manual_seed(self.config.seed)  # The caller has forked it.
        restorer = Restorer(self.scale).to(device).to(memory_format=torch.channels_last)
        try:
            restorer.load_state_dict(safetensors.torch.load_file(path))
        except (FileNotFoundError, safetensors.SafetensorError):
            _train(restorer, self.photos, self.flaws, self.config.steps, device)
            weights = {name: tensor.contiguous() for name, tensor in restorer.state_dict().items()}
            with atomic_write(path) as file:
                file.write(safetensors.torch.save(weights))
        return lambda image, generator: restorer(image)


class Restorer(nn.Module):
    """Adds detail to a bicubic enlargement, starting from none. All convolutions run at the low resolution."""

    def __init__(self, scale: int) -> None:
        super().__init__()
        self.scale = scale
        self.head = nn.Conv2d(3, _WIDTH, 5, padding=2, padding_mode="replicate")
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1), nn.ReLU(), nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1))
            for _ in range(_BLOCKS)
        )
        self.tail = nn.Conv2d(_WIDTH, 3 * scale**2, 1, bias=False)
        nn.init.zeros_(self.tail.weight)

    def forward(self, images: Images) -> Images:
        features = self.head((4 * images - 2).contiguous(memory_format=torch.channels_last))
        for block in self.blocks:
            features = features + block(features)
        detail = F.pixel_shuffle(self.tail(features), self.scale)
        return resize_planes(images, (detail.shape[3], detail.shape[2])) + detail / 4


@torch.enable_grad()
def _train(restorer: Restorer, photos: list[Photo], flaws: Flaws, steps: int | None, device: torch.device) -> None:
    scale = restorer.scale
    usable = torch.tensor([_usable_pixels(photo, scale) for photo in photos], dtype=torch.float64)
    if not usable.any():
        return
    shortest = min(min(photo.pixels.shape[:2]) for photo, count in zip(photos, usable, strict=True) if count)
    side = min(_PATCH, shortest // scale)
    steps = steps or min(_MOST_STEPS, 50 + int(usable.sum()) // 250)
    kernels = [weight for weight in restorer.blocks.parameters() if weight.ndim == 4]
    muon = Muon(kernels)
    adam = torch.optim.Adam(
        [weight for weight in restorer.parameters() if not any(weight is kernel for kernel in kernels)],
        betas=(0.9, 0.99),
        fused=True,
    )
    for step in trange(steps, desc="Training the built-in upsampler", unit="step"):
        chosen = torch.multinomial(usable, _BATCH, replacement=True).tolist()
        patches = torch.stack([_random_patch(photos[index], side * scale) for index in chosen]).to(device) / 255
        target, mask = patches[:, :3], patches[:, 3:]
        error = restorer(_spoilt(resize_planes(target, (side, side)), flaws)) - target
        restorer.zero_grad()
        (mask * (error.square() + 1e-3).sqrt()).mean().backward()
        rate = min((step + 1) / 20, 1 - step / steps)
        adam.param_groups[0]["lr"] = _ADAM_RATE * rate
        adam.step()
        muon.step(_MUON_RATE * rate)


def _spoilt(images: Images, flaws: Flaws) -> Images:
    """Some photos are blurrier than others, and the network must tell which from the picture."""
    if flaws.blur:
        variances = flaws.blur**2 * _BLUR_SPREAD * (2 * torch.rand(len(images), 1) - 1)
        extra = (variances * torch.tensor([1.0, 1.0, 0.0])).to(images.device)
        images = Flaws(flaws.blur).blurred(images, extra)
    if flaws.noise:
        images = images + flaws.noise * torch.randn(images.shape).to(images.device)
    return flaws.jpeg.applied(images) if flaws.jpeg else images.clamp(0, 1)


def _usable_pixels(photo: Photo, scale: int) -> int:
    height, width = photo.pixels.shape[:2]
    if min(height, width) < scale:
        return 0
    return height * width if photo.mask is None else int(photo.mask.sum())


def _random_patch(photo: Photo, side: int) -> Float[Tensor, "4 side side"]:
    """Colours and mask, from 0 to 255, in one of the eight orientations and six orders of colour."""
    top, left = (int(torch.randint(length - side + 1, ())) for length in photo.pixels.shape[:2])
    window = slice(top, top + side), slice(left, left + side)
    patch = torch.full((4, side, side), 255.0, device=photo.pixels.device)
    patch[:3] = photo.pixels[window].permute(2, 0, 1)[torch.randperm(3)]
    if photo.mask is not None:
        patch[3] *= photo.mask[window]
    orientation = int(torch.randint(8, ()))
    return (patch.mT if orientation >= 4 else patch).rot90(orientation, (1, 2))

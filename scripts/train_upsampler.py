"""Trains the built-in upsampler's weights, on generated pictures alone."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import tyro
from jaxtyping import Float, UInt8
from PIL import Image, JpegImagePlugin
from torch import Tensor
from tqdm import trange

from scripts.pretraining.dead_leaves import dead_leaves
from scripts.pretraining.muon import Muon
from splat_core.images.resampling import resize_planes, to_bytes
from splatsure_ns.photos.flaws import Flaws, Jpeg
from splatsure_ns.upsamplers.restorer import MOST_BLUR, MOST_NOISE, SCALE, Restorer, hints_of

_SIDE, _PATCH, _BATCH = 48, 24, 12  # The sides are in small pixels.
_MUON_RATE, _ADAM_RATE, _WEIGHT_DECAY = 2.5e-3, 2e-3, 0.02
_CLEAN_SHARE = 0.45

Lesson = tuple[UInt8[Tensor, "3 side side"], UInt8[Tensor, "3 large large"], Float[Tensor, " hints"]]
"""A spoilt small picture, its original, and what the network is told."""


def _random_jpeg(quality: int, random: np.random.Generator) -> Jpeg:
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG", quality=quality, subsampling=int(random.choice([0, 2, 2, 2])))
    return Jpeg.of(JpegImagePlugin.JpegImageFile(io.BytesIO(file.getvalue())))


def compressed(images: Float[Tensor, "batch 3 height width"], jpeg: Jpeg) -> Float[Tensor, "batch 3 height width"]:
    column, file = to_bytes(images).permute(0, 2, 3, 1).flatten(0, 1).numpy(), io.BytesIO()
    Image.fromarray(column).save(file, "JPEG", qtables=jpeg.tables, subsampling=jpeg.subsampling)
    decoded = torch.from_numpy(np.array(Image.open(file))) / 255
    return decoded.unflatten(0, (len(images), -1)).permute(0, 3, 1, 2)


def _random_flaws(random: np.random.Generator) -> tuple[Flaws, Flaws]:
    """Those of one photo, and what the estimate for its whole capture might say."""
    if random.random() < _CLEAN_SHARE:
        return Flaws(), Flaws(noise=random.uniform(0, 0.004))  # Fine texture reads as noise.
    blur = min(MOST_BLUR, random.lognormal(-0.6, 0.5)) * (random.random() < 0.8)
    noise = MOST_NOISE * random.random() ** 3
    jpeg = _random_jpeg(int(random.triangular(25, 85, 99)), random) if random.random() < 0.75 else None
    true = Flaws(blur * random.uniform(0.7, 1.5), noise=noise, jpeg=jpeg)
    told = Flaws(blur, noise * random.uniform(0.1 if jpeg else 0.8, 1.1), jpeg)
    is_from_video = blur and random.random() < 0.15  # Such frames are compressed, but do not say so.
    return true, replace(told, jpeg=None) if is_from_video else told


def _lesson(random: np.random.Generator) -> Lesson:
    original = torch.from_numpy(dead_leaves(SCALE * _SIDE, random)).permute(2, 0, 1)
    true, told = _random_flaws(random)
    small = Flaws(true.blur).blurred(resize_planes(original[None] / 255, (_SIDE, _SIDE)))
    small = small + true.noise * torch.randn_like(small)
    return to_bytes(compressed(small, true.jpeg) if true.jpeg else small)[0], original, hints_of(told)


def _patch(lesson: Lesson, random: np.random.Generator) -> Lesson:
    """In one of the eight orientations."""
    (top, left), orientation = random.integers(_SIDE - _PATCH + 1, size=2).tolist(), int(random.integers(8))

    def cut(image: Tensor, scale: int) -> Tensor:
        window = image.narrow(1, scale * top, scale * _PATCH).narrow(2, scale * left, scale * _PATCH)
        return (window.mT if orientation >= 4 else window).rot90(orientation, (1, 2))

    return cut(lesson[0], 1), cut(lesson[1], SCALE), lesson[2]


def main(output: Path, steps: int = 24_000, pictures: int = 6000, bfloat16: bool = True) -> None:
    """Args:
    output: A .safetensors file.
    steps: Of 12 patches each.
    pictures: How many are generated, at 120 kB each.
    bfloat16: Turn it off on a CPU that lacks it.
    """
    random = np.random.default_rng(0)
    torch.manual_seed(0)
    lessons = [_lesson(random) for _ in trange(pictures, desc="Painting")]
    restorer = Restorer()
    kernels = {layer.weight: None for layer in (*restorer.firsts, *restorer.seconds)}
    muon = Muon(list(kernels), _WEIGHT_DECAY)
    adam = torch.optim.Adam(
        [each for each in restorer.parameters() if each not in kernels], betas=(0.9, 0.99), fused=True
    )
    for step in trange(steps, desc="Training"):
        patches = [_patch(lessons[index], random) for index in random.integers(pictures, size=_BATCH)]
        small, original, hints = map(torch.stack, zip(*patches, strict=True))
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            error = restorer(small / 255, hints) - original / 255
        restorer.zero_grad()
        # By each patch's own root mean square, so that busy or badly spoilt ones do not drown the rest.
        (error.square().mean((1, 2, 3)) + 1e-4).sqrt().mean().backward()
        rate = min((step + 1) / 100, 1 - step / steps)
        adam.param_groups[0]["lr"] = _ADAM_RATE * rate
        adam.step()
        muon.step(_MUON_RATE * rate)
    weights = {name: tensor.half().contiguous() for name, tensor in restorer.state_dict().items()}
    safetensors.torch.save_file(weights, output)


if __name__ == "__main__":
    tyro.cli(main)

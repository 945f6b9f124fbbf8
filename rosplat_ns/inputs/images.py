"""Bringing photos to the size and form that backbones take, and refusing those that cannot give depth."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Bool, Float, Shaped
from torch import Tensor

from rosplat_ns.backbones.interface import PosedImages
from splat_core.errors import UserError
from splat_core.geometry.covisibility import sightings
from splat_core.images.resampling import resize, size_of
from splat_core.view import View

WORKING_PIXELS = 256 * 448
LEAST_ANGLE = 5e-4  # Radians: under half a pixel of parallax at any working size.


def working_size(width: int, height: int, multiple: int = 1, max_pixels: int = WORKING_PIXELS) -> tuple[int, int]:
    """The (width, height) at which to predict: the photos' shape, with at most about `max_pixels`."""
    shrink = min(1.0, math.sqrt(max_pixels / (width * height)))
    new_width, new_height = (max(1, round(size * shrink / multiple)) * multiple for size in (width, height))
    return new_width, new_height


def resize_masked(
    image: Shaped[Tensor, "height width 3"], size: tuple[int, int], mask: Bool[Tensor, "height width"] | None = None
) -> tuple[Float[Tensor, "new_height new_width 3"], Bool[Tensor, "new_height new_width"] | None]:
    """Bytes or floats to floats of this (width, height), antialiased. Masked pixels do not bleed into the rest."""
    pixels = image.float() if image.is_floating_point() else image / 255
    if size_of(image) == size:
        return pixels, mask
    if mask is None:
        return resize(pixels, size).clamp(0, 1), None
    known = mask[..., None].float()
    pixels = resize(pixels.where(mask[..., None], 0), size) / resize(known, size).clamp(min=0.1)
    return pixels.clamp(0, 1), resize(known, size, "bilinear")[..., 0] > 0.5


def pose_images(
    images: Sequence[Shaped[Tensor, "height width 3"]],
    views: Sequence[View],
    depth_range: Float[Tensor, "views 2"],
    size: tuple[int, int],
    masks: Sequence[Bool[Tensor, "height width"] | None] | None = None,
) -> PosedImages:
    """Photos of any sizes, each filling its view, as one batch of this (width, height) on the images' device."""
    for number, image in enumerate(images):
        if image.ndim != 3 or image.shape[2] != 3:
            raise UserError(f"Image {number} has the shape {tuple(image.shape)}. Give RGB as (height, width, 3).")
    device = images[0].device
    pairs = zip(images, [None] * len(images) if masks is None else masks, strict=True)
    pixels, known = zip(*(resize_masked(image, size, mask) for image, mask in pairs), strict=True)
    everything = torch.ones(size[1], size[0], dtype=torch.bool, device=device)
    masked = any(mask is not None for mask in known)
    return PosedImages(
        images=torch.stack([image.permute(2, 0, 1) for image in pixels]).contiguous(),
        world_to_camera=torch.stack([view.world_to_camera for view in views]).to(device, torch.float32),
        intrinsics=torch.stack([view.resized(*size).intrinsics for view in views]).to(device, torch.float32),
        depth_range=depth_range.to(device, torch.float32),
        masks=torch.stack([everything if mask is None else mask for mask in known]) if masked else None,
    )


def resized(inputs: PosedImages, size: tuple[int, int]) -> PosedImages:
    masks = None if inputs.masks is None else list(inputs.masks)
    return pose_images(list(inputs.images.permute(0, 2, 3, 1)), inputs.views, inputs.depth_range, size, masks)


def check_inputs(inputs: PosedImages) -> None:
    """Raise a `UserError` unless some two of the views see the same things from different places."""
    count = len(inputs.images)
    if count < 2:
        raise UserError(f"RoSplat needs at least 2 input views to find depth, but got {count}. Give more photos.")
    with torch.autocast(inputs.images.device.type, enabled=False):
        found = sightings(inputs.cameras, inputs.depth_range)
    shared = (found.seen > 0) & ~torch.eye(count, dtype=torch.bool, device=found.seen.device)[..., None]
    has_baseline = found.angle > LEAST_ANGLE
    if (shared & has_baseline).any():
        return
    if not (inputs.world_to_camera.isfinite().all() and inputs.intrinsics.isfinite().all()):
        raise UserError("An input view's camera holds NaN or infinity. Remove that view, or estimate the poses again.")
    if shared.any() or not has_baseline.any():
        raise UserError(
            "The input views have no baseline: those that overlap were taken from one spot, so depth cannot be found. "
            "Move the camera sideways between photos."
        )
    raise UserError(
        f"The {count} input views do not overlap: none sees what another sees. Use more input views or photos "
        "taken closer together, and check the poses."
    )

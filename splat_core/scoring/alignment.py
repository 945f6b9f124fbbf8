"""Fitting a held-out camera's pose and colours to its photo, with the scene frozen.

A scene's frame and brightness are free once poses or exposures are refined, and raw scores would punish that.
The pose takes Gauss-Newton steps from coarse to fine. They need only forward renders, and no learning rate that
would depend on the scene's units.
"""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from splat_core.drawing.shown import ShownScene
from splat_core.images.resampling import resize
from splat_core.photometric.metrics import Image
from splat_core.view import View

_COARSEST_SIDE = 48
_MOST_PIXELS = 2**20  # At once. They settle six numbers well enough, and each takes about 400 bytes.
_STEPS_PER_LEVEL = 5
_LEAST_GAIN = 1e-3  # Of the squared error: 0.004 dB.
_DAMPING = 1e-4


@dataclass(frozen=True)
class _Fit:
    view: View
    raw: Image
    image: Image
    """After the colour map."""
    depth: Float[Tensor, "height width 1"]
    error: float


@torch.no_grad()
def raw_and_aligned(
    scene: ShownScene, view: View, truth: Image, mask: Bool[Tensor, "height width"] | None
) -> tuple[Image, Image]:
    """Only steps that lower the squared error are taken, so the second's PSNR is never under the first's."""
    weights = torch.ones_like(truth[..., :1]) if mask is None else mask[..., None].float()

    def fit_at(view: View) -> _Fit:
        picture = scene.draw(view)
        image = color_matched(picture.rgb, truth, weights)
        return _Fit(view, picture.rgb, image, picture.depth, ((image - truth).square() * weights).sum().item())

    best = fit_at(view)
    raw = best.raw
    for shrink in _pyramid(view):
        for _ in range(_STEPS_PER_LEVEL):
            trial = fit_at(_moved(best.view, _pose_step(best, truth, weights, shrink)))
            is_worth_another = trial.error < (1 - _LEAST_GAIN) * best.error
            best = trial if trial.error < best.error else best
            if not is_worth_another:
                break
    return raw, best.image


def color_matched(image: Image, truth: Image, weights: Float[Tensor, "height width 1"]) -> Image:
    """After the 3x4 colour map of least squared error."""
    layers = torch.cat([image, torch.ones_like(weights), truth - image], dim=2).flatten(0, 1)
    sums = layers.new_zeros(4, 7, dtype=torch.double)
    for part, counts in zip(layers.split(_MOST_PIXELS), weights.reshape(-1, 1).split(_MOST_PIXELS), strict=True):
        sums += (part[:, :4] * counts).T.double() @ part.double()
    # Solved for the change, so that what a grey or flat image leaves open stays as it is.
    change = (torch.linalg.pinv(sums[:, :4], rtol=1e-10, hermitian=True) @ sums[:, 4:]).float()
    return (image + (layers[:, :4] @ change).view(image.shape)).clamp(0, 1)


def _pyramid(view: View) -> list[int]:
    """Shrink factors, coarsest first."""
    levels = max(1, (min(view.width, view.height) // _COARSEST_SIDE).bit_length())
    coarsest, *finer = (2**level for level in reversed(range(levels)))
    return [coarsest, *(shrink for shrink in finer if view.width * view.height <= _MOST_PIXELS * shrink**2)]


def _pose_step(fit: _Fit, truth: Image, weights: Tensor, shrink: int) -> Float[Tensor, "6"]:
    """A turn and a shift in the camera's frame, from the images at 1/`shrink` of their size."""
    size = fit.view.width // shrink, fit.view.height // shrink
    if min(size) < 2:
        return truth.new_zeros(6)
    inverse_depth = torch.where(fit.depth > 0, 1 / fit.depth, 0)
    layers = fit.image, (fit.image - truth) * weights, inverse_depth, weights
    image, residual, inverse_depth, weights = (resize(layer, size, "bilinear") for layer in layers)
    down, across = torch.gradient(image, dim=(0, 1))
    slopes = torch.stack([across, down], dim=2) * weights[..., None]
    flow = _flow(fit.view.resized(*size), inverse_depth[..., 0])
    jacobian = (slopes[:, :, 0, :, None] * flow[:, :, :1] + slopes[:, :, 1, :, None] * flow[:, :, 1:]).flatten(0, 2)
    jacobian = jacobian.double()
    normal = jacobian.T @ jacobian
    normal += torch.diag(_DAMPING * normal.diagonal() + 1e-20)
    step = torch.linalg.solve(normal, jacobian.T @ residual.flatten().double()).float()
    # The slopes hold for about a pixel. This also keeps the camera from wandering off to a better view.
    mean_move = (flow @ step).norm(dim=2).mean()
    return step / mean_move.clamp_min(1)


def _flow(view: View, inverse_depth: Float[Tensor, "height width"]) -> Float[Tensor, "height width 2 6"]:
    """How many pixels the picture moves across and down, for each part of a step."""
    (fx, _, cx), (_, fy, cy), _ = view.intrinsics
    columns, rows = (torch.arange(side, device=inverse_depth.device) + 0.5 for side in (view.width, view.height))
    y, x = torch.meshgrid((rows - cy) / fy, (columns - cx) / fx, indexing="ij")
    zero = torch.zeros_like(x)
    across = torch.stack([-x * y, 1 + x * x, -y, inverse_depth, zero, -x * inverse_depth], dim=2)
    down = torch.stack([-1 - y * y, x * y, x, zero, inverse_depth, -y * inverse_depth], dim=2)
    return torch.stack([fx * across, fy * down], dim=2)


def _moved(view: View, step: Float[Tensor, "6"]) -> View:
    x, y, z, *shift = step.tolist()
    twist = step.new_tensor([[0, -z, y, shift[0]], [z, 0, -x, shift[1]], [-y, x, 0, shift[2]], [0, 0, 0, 0]])
    return replace(view, world_to_camera=torch.linalg.matrix_exp(twist) @ view.world_to_camera)

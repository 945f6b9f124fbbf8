"""Projecting flat Gaussians, for either device."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from splat_core.render.records import MIN_ALPHA, NEAR_PLANE
from splat_core.view import View

# Thinner than this, a footprint covers next to nothing and its inverse is mostly rounding error.
_MIN_ASPECT = 2e-3


@dataclass(frozen=True)
class ProjectedSurfels:
    """The point s of a surfel's plane, in standard deviations, lands at centre + jacobian·s / (1 + slope·s)."""

    centres: Float[Tensor, "n 2"]
    depths: Float[Tensor, " n"]
    jacobians: Float[Tensor, "n 2 2"]
    slopes: Float[Tensor, "n 2"]
    opacities: Float[Tensor, " n"]
    box_centres: Float[Tensor, "n 2"]
    box_half_sizes: Float[Tensor, "n 2"]
    drawn: Bool[Tensor, " n"]


def project_surfels(
    centres: Float[Tensor, "n 3"], axes: Float[Tensor, "n 3 2"], opacities: Float[Tensor, " n"], view: View
) -> ProjectedSurfels:
    pixels, depths = (values.detach() for values in view.project(centres))
    pixels = torch.where(depths[:, None] > NEAR_PLANE, pixels, 0)
    steps = (axes.mT @ view.projection[:, :3].detach().T).mT / depths.clamp_min(NEAR_PLANE)[:, None, None]
    slopes = steps[:, 2]
    jacobians = steps[:, :2] - pixels[..., None] * slopes[:, None]

    with torch.no_grad():
        # The exact bounds of the disc on which alpha passes its cut-off, from the dual conic.
        reach_squared = 2 * (opacities / MIN_ALPHA).clamp_min(1).log()[:, None]
        clearance = 1 - reach_squared * slopes.square().sum(1, keepdim=True)
        shift = -reach_squared * (jacobians * slopes[:, None]).sum(2) / clearance
        lengths_squared = jacobians.square().sum(2)
        half_sizes = (shift.square() + reach_squared * lengths_squared / clearance).sqrt()
        area = (jacobians[:, 0, 0] * jacobians[:, 1, 1] - jacobians[:, 0, 1] * jacobians[:, 1, 0]).abs()
        drawn = (depths > NEAR_PLANE) & (opacities > MIN_ALPHA) & (clearance[:, 0] > 1e-3)
        drawn &= area > (_MIN_ASPECT * lengths_squared.sum(1)).clamp_min(1e-8)
    # Harmless stand-ins keep the gradients of the undrawn finite.
    jacobians = torch.where(drawn[:, None, None], jacobians, torch.eye(2, device=centres.device))
    return ProjectedSurfels(pixels, depths, jacobians, slopes, opacities, pixels + shift, half_sizes, drawn)


def splats_of(surfels: ProjectedSurfels, colors: Float[Tensor, "n 3"]) -> Float[Tensor, "n 16"]:
    """Their rows in the table of splats."""
    a, b, c, d = surfels.jacobians.flatten(1).unbind(1)
    determinant = a * d - b * c
    # The rows of the inverse Jacobian take a pixel offset to the surfel's own axes.
    ux, uy, vx, vy = d / determinant, -b / determinant, -c / determinant, a / determinant
    slope_u, slope_v = surfels.slopes.unbind(1)
    first = torch.where(surfels.drawn[:, None], surfels.box_centres - surfels.box_half_sizes - 0.5, torch.inf).ceil()
    last = (surfels.box_centres + surfels.box_half_sizes - 0.5).floor()
    columns = [
        *surfels.centres.unbind(1),
        ux * ux + vx * vx, ux * uy + vx * vy, uy * uy + vy * vy,
        surfels.opacities.clamp_min(MIN_ALPHA).log(),
        *colors.unbind(1),
        surfels.depths,
        -(slope_u * ux + slope_v * vx), -(slope_u * uy + slope_v * vy),
        *first.unbind(1), *last.unbind(1),
    ]  # fmt: skip
    return torch.stack(columns).T.contiguous()

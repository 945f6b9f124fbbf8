"""The 3D sampling branch: each Gaussian is read where a pixel's ray meets the surface's plane through its centre.

The ordinary renderer widens every Gaussian to about a pixel, which hides those that are too small until the picture is
enlarged. Read in 3D they get no such help. A Gaussian cut by a plane is a flat Gaussian, so the branch draws surfels.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from rosplat_ns.backbones.interface import PixelGaussians
from rosplat_ns.modules.normalization import Normalizer
from splat_core.gaussians import SH_C0, Gaussians
from splat_core.geometry.cameras import CameraBatch, cross, tangents
from splat_core.render import Rendering, render_surfels
from splat_core.view import View

FLATTEST = 1e-3
"""The least ratio of a Gaussian's scales that single precision is trusted with."""


@dataclass(frozen=True)
class Surfels:
    """Gradients pass through `axes` to the scales and through `opacities` to the auxiliary opacity, and no further."""

    centres: Float[Tensor, "n 3"]
    axes: Float[Tensor, "n 3 2"]
    opacities: Float[Tensor, " n"]
    colors: Float[Tensor, "n 3"]

    def render(self, view: View) -> Rendering:
        return render_surfels(self.centres, self.axes, self.opacities, self.colors, view)


def surfels_of(cameras: CameraBatch, pixels: PixelGaussians, normalizer: Normalizer, surface: Gaussians) -> Surfels:
    """Of the kept Gaussians alone, so that the backdrop cannot hide a hole. Colours are the view-independent part."""
    kept = normalizer.kept
    with torch.autocast(kept.device.type, enabled=False):
        normals = depth_normals(cameras, pixels.depth.detach().float())[kept]
        return Surfels(
            centres=surface.means.detach(),
            axes=plane_sections(surface.quats.detach(), pixels.surface_scales[kept].float(), normals),
            opacities=normalizer(pixels.surface_opacities.float()),
            colors=(surface.colors[:, 0].detach() * SH_C0 + 0.5).clamp(min=0),
        )


def depth_normals(cameras: CameraBatch, depth: Float[Tensor, "views height width"]) -> Float[Tensor, "n 3"]:
    """Unit normals in the world frame, one for each pixel."""
    normals = cross(*tangents(cameras, depth)).flatten(2).mT @ cameras.rotations
    return F.normalize(normals.flatten(0, 1), dim=1, eps=1e-30)


def plane_sections(
    quats: Float[Tensor, "n 4"], scales: Float[Tensor, "n 3"], normals: Float[Tensor, "n 3"]
) -> Float[Tensor, "n 3 2"]:
    """Axes T in the planes, such that the 3D Gaussian's value at its centre + T·u is exp(−|u|² / 2).

    These are any two directions of the plane, made orthonormal in the frame in which the Gaussian is a unit ball.
    """
    first = F.normalize(cross(normals, F.one_hot(normals.abs().argmin(1), 3).to(normals.dtype)), dim=1)
    second = cross(normals, first)
    unit = scales.detach().amax(1, keepdim=True)
    relative = (scales / unit).clamp(min=FLATTEST)
    real, imaginary = F.normalize(quats, dim=1).split([1, 3], dim=1)

    def whiten(vectors: Tensor) -> Tensor:
        twice = 2 * cross(vectors, imaginary)
        return (vectors + real * twice + cross(twice, imaginary)) / relative

    a, b = whiten(first), whiten(second)
    a_length = a.norm(dim=1, keepdim=True)
    along = (a * b).sum(1, keepdim=True) / a_length**2
    b_length = (b - along * a).norm(dim=1, keepdim=True)
    return torch.stack([first / a_length, (second - along * first) / b_length], dim=2) * unit[..., None]

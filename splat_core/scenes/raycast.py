"""Antialiased pictures of a scene."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from splat_core.scenes.intersect import camera_to_solids, first_hits, ray_slopes
from splat_core.scenes.scene import Scene, Shape
from splat_core.view import View

MIP_LEVELS = 6
CPU_RAYS_AT_ONCE = 2**16  # Small enough to stay in the cache.
CUDA_RAYS_AT_ONCE = 2**22


class RayCaster:
    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self._atlas = _mip_atlas(scene.textures)
        self._lamp_depth = first_hits(scene, scene.lamp)[0]

    def depth(self, view: View) -> Float[Tensor, "height width"]:
        """z along the ray through each pixel's centre."""
        return first_hits(self.scene, view.to(self._atlas.device))[0]

    def color(self, view: View, supersampling: int = 2) -> Float[Tensor, "height width 3"]:
        """The mean of `supersampling`² rays in each pixel."""
        fine = view.to(self._atlas.device).resized(view.width * supersampling, view.height * supersampling)
        depth, solid = first_hits(self.scene, fine)
        rows = max(1, (CUDA_RAYS_AT_ONCE if depth.is_cuda else CPU_RAYS_AT_ONCE) // fine.width)
        strips = [
            self._shade(fine, top, depth[top : top + rows], solid[top : top + rows])
            for top in range(0, fine.height, rows)
        ]
        return F.avg_pool2d(torch.cat(strips, dim=1), supersampling).permute(1, 2, 0).contiguous()

    def _shade(self, view: View, top: int, depth: Tensor, solid: Tensor) -> Float[Tensor, "3 rows width"]:
        """Vectors are [3, rows, width], in the camera's frame unless they are named local."""
        scene, device = self.scene, depth.device

        def per_pixel(values: Tensor) -> Tensor:
            columns = values.reshape(len(values), -1).T.contiguous()
            return columns.gather(1, solid.reshape(1, -1).expand(len(columns), -1)).view(
                *values.shape[1:], *solid.shape
            )

        columns, rows = torch.arange(view.width, device=device), torch.arange(top, top + len(depth), device=device)
        x, y = ray_slopes(view, columns + 0.5, rows[:, None] + 0.5)
        point = torch.stack([x * depth, y * depth, depth])
        linear, origin = (per_pixel(part) for part in camera_to_solids(scene, view))
        local_point = (linear * point).sum(1) + origin
        local_normal, uv = _surface(per_pixel(scene.shapes), local_point, per_pixel(scene.half_sizes))
        to_eye = -_unit(point)
        normal = _unit((linear * local_normal[:, None]).sum(0))
        facing = (normal * to_eye).sum(0)
        normal = normal * facing.sign()

        footprint = depth / view.intrinsics[0, 0] * facing.abs().clamp(min=0.05).rsqrt()
        period = per_pixel(scene.periods)
        albedo = self._texture(per_pixel(scene.texture_ids), uv / period + 0.5, footprint / period)

        lamp = view.world_to_camera[:3, :3] @ (scene.lamp.position - view.position)
        to_lamp = _unit(lamp[:, None, None] - point)
        incidence = (normal * to_lamp).sum(0)
        direct = incidence.clamp(min=0) * self._lit(view, point, normal)
        highlight = (normal * _unit(to_lamp + to_eye)).sum(0).clamp(min=0.5) ** 40 * per_pixel(scene.gloss)
        light = scene.ambient * (1 + 0.25 * incidence) + (1 - scene.ambient) * direct
        return (albedo * per_pixel(scene.tints) * light + highlight * direct).clamp(0, 1)

    def _texture(self, texture: Tensor, uv: Tensor, footprint: Tensor) -> Tensor:
        size = self.scene.textures.shape[-1]
        level = (footprint * size).log2().floor().clamp(0, MIP_LEVELS - 1)
        side = size * torch.exp2(-level)
        u, v = (uv - uv.floor()) * side + 1
        x, y = u + 2 * (size - side + level), v + texture * (size + 2)
        grid = torch.stack([x * (2 / self._atlas.shape[-1]) - 1, y * (2 / self._atlas.shape[-2]) - 1], dim=-1)
        return F.grid_sample(self._atlas, grid[None], align_corners=False)[0]

    def _lit(self, view: View, point: Tensor, normal: Tensor) -> Tensor:
        """The share of four samples of the lamp's depth map that do not hide the point."""
        lamp = self.scene.lamp
        matrix = lamp.intrinsics @ (lamp.world_to_camera @ view.world_to_camera.inverse())[:3]
        texel = (torch.tensordot(matrix[2, :3], point, 1) + matrix[2, 3]) / lamp.intrinsics[0, 0]
        x, y, z = torch.tensordot(matrix[:, :3], point + 2.5 * texel * normal, 1) + matrix[:, 3, None, None]
        x, y = (x / z).nan_to_num() - 0.5, (y / z).nan_to_num() - 0.5
        left, upper = x.floor().clamp(0, lamp.width - 2), y.floor().clamp(0, lamp.height - 2)
        corner = (upper * lamp.width + left).long()
        a, b, c, d = ((self._lamp_depth.take(corner + step) > z).float() for step in (0, 1, lamp.width, lamp.width + 1))
        x, y = x - left, y - upper
        outside = (z <= 0) | (torch.maximum((x - 0.5).abs(), (y - 0.5).abs()) > 0.5)
        return torch.where(outside, 1.0, a.lerp(b, x).lerp(c.lerp(d, x), y))


def _unit(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().sum(0) + 1e-20).rsqrt()


def _surface(shape: Tensor, local_point: Tensor, half_size: Tensor) -> tuple[Tensor, Tensor]:
    """The normal in the solid's own frame, and texture coordinates in world units, upright from outside."""
    x, y, z = local_point * half_size
    reach = local_point.abs()
    is_box, is_ball = shape == Shape.BOX, shape == Shape.BALL
    on_lid = ~is_ball & (reach[2] > 0.9999)
    on_x = reach[0] > reach[1]
    axes = torch.stack([~on_lid & (on_x | ~is_box), ~on_lid & (~on_x | ~is_box), on_lid | is_ball])
    around = torch.atan2(local_point[1], local_point[0]) * half_size[0]
    u = torch.where(on_lid, x, torch.where(is_box, torch.where(on_x, y * x.sign(), -x * y.sign()), around))
    v = torch.where(on_lid, y, torch.where(is_ball, local_point[2].clamp(-1, 1).asin() * half_size[2], z))
    return local_point * axes, torch.stack([u, -v])


def _mip_atlas(textures: Float[Tensor, "n 3 size size"]) -> Float[Tensor, "1 3 height width"]:
    """A row for each texture: its levels side by side, each with one texel of wrapped border."""
    size = textures.shape[-1]
    assert math.log2(size).is_integer() and size >= 2**MIP_LEVELS
    levels = [F.pad(F.avg_pool2d(textures, 2**level), (1, 1, 1, 1), mode="circular") for level in range(MIP_LEVELS)]
    rows = torch.cat([F.pad(level, (0, 0, 0, size + 2 - level.shape[-2])) for level in levels], dim=-1)
    return rows.transpose(0, 1).flatten(1, 2)[None]

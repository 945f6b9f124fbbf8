"""The multi-view transformer: attention within 2x2 windows, to a view itself and to its neighbours."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from rosplat_ns.backbones.depthsplat.layers import Maps

WIDTH = 128

Grid = Float[Tensor, "views height width channels"]
Windows = Float[Tensor, "views 4 places channels"]
Mask = Float[Tensor, "1 4 places keys"]


def _to_windows(grid: Grid) -> Windows:
    views, height, width, channels = grid.shape
    return grid.reshape(views, 2, height // 2, 2, width // 2, channels).transpose(2, 3).reshape(views, 4, -1, channels)


def _to_grid(windows: Windows, height: int, width: int) -> Grid:
    return windows.reshape(-1, 2, 2, height // 2, width // 2, WIDTH).transpose(2, 3).reshape(-1, height, width, WIDTH)


def _position_code(rows: int, columns: int, device: torch.device) -> Float[Tensor, "rows columns channels"]:
    def code(count: int) -> Tensor:
        places = torch.arange(1, count + 1, device=device) * (2 * math.pi / (count + 1e-6))
        angles = places[:, None] / 10000 ** (torch.arange(0, WIDTH // 2, 2, device=device) / (WIDTH // 2))
        return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)

    return torch.cat(torch.broadcast_tensors(code(rows)[:, None], code(columns)[None]), dim=-1)


def _shift_mask(height: int, width: int, sources: int, device: torch.device) -> Mask:
    """Keeps apart what rolling the map brought together. Keys are ordered by source view, then place."""

    def bands(side: int) -> Tensor:
        places = torch.arange(side, device=device)
        return (places >= side // 2).int() + (places >= side - side // 4).int()

    band = _to_windows((3 * bands(height)[:, None] + bands(width))[None, ..., None])[..., 0]
    places = band.shape[-1]
    # With several sources the authors' mask is out of step with their keys. The weights were trained that way.
    masked_as = (torch.arange(places * sources, device=device) % places).view(places, sources).T.flatten()
    return torch.where(band[..., None] == band[:, :, None, masked_as], 0.0, -100.0)


class _Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.merge = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.norm1 = nn.LayerNorm(WIDTH)

    def attend(self, windows: Windows, keys: Windows, values: Windows, mask: Mask | None) -> Windows:
        return self.norm1(self.merge(F.scaled_dot_product_attention(self.q_proj(windows), keys, values, mask)))


class _CrossAttention(_Attention):
    def __init__(self) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(2 * WIDTH, 8 * WIDTH, bias=False), nn.GELU(), nn.Linear(8 * WIDTH, WIDTH, bias=False)
        )
        self.norm2 = nn.LayerNorm(WIDTH)


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.self_attn = _Attention()
        self.cross_attn_ffn = _CrossAttention()

    def forward(
        self,
        windows: Windows,
        neighbours: Int[Tensor, "views neighbours"],
        groups: list[slice],
        own_mask: Mask | None = None,
        cross_mask: Mask | None = None,
    ) -> Windows:
        own, cross = self.self_attn, self.cross_attn_ffn
        offered = cross.k_proj(windows), cross.v_proj(windows)
        results = []
        for group in groups:
            part = windows[group]
            part = part + own.attend(part, own.k_proj(part), own.v_proj(part), own_mask)
            keys, values = (each[neighbours[group]].transpose(1, 2).flatten(2, 3) for each in offered)
            message = cross.attend(part, keys, values, cross_mask)
            results.append(part + cross.norm2(cross.mlp(torch.cat([part, message], dim=-1))))
        return torch.cat(results)


class MultiViewTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Layer() for _ in range(6))

    def forward(self, maps: Maps, neighbours: Int[Tensor, "views neighbours"], groups: list[slice]) -> Maps:
        height, width = maps.shape[2:]
        grid = maps.permute(0, 2, 3, 1) + _position_code(height // 2, width // 2, maps.device).repeat(2, 2, 1)
        masks = [_shift_mask(height, width, sources, maps.device) for sources in (1, neighbours.shape[1])]
        down, right = height // 4, width // 4
        for plain, shifted in zip(list(self.layers)[::2], list(self.layers)[1::2], strict=True):
            grid = _to_grid(plain(_to_windows(grid), neighbours, groups), height, width).roll((-down, -right), (1, 2))
            grid = _to_grid(shifted(_to_windows(grid), neighbours, groups, *masks), height, width)
            grid = grid.roll((down, right), (1, 2))
        return grid.permute(0, 3, 1, 2)

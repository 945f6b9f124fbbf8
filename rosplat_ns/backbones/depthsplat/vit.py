"""DINOv2, under its original parameter names. Library versions rename them and resample positions differently."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from rosplat_ns.backbones.depthsplat.layers import Maps, resize

PATCH = 14
TABLE_SIDE = 37
HEAD_WIDTH = 64

Tokens = Float[Tensor, "views tokens channels"]


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, eps=1e-6)
        self.attn = nn.ModuleDict({"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)})
        self.ls1 = nn.ParameterDict({"gamma": torch.ones(width)})
        self.norm2 = nn.LayerNorm(width, eps=1e-6)
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)})
        self.ls2 = nn.ParameterDict({"gamma": torch.ones(width)})

    def forward(self, tokens: Tokens) -> Tokens:
        heads = self.attn["qkv"](self.norm1(tokens)).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        tokens = tokens + self.ls1["gamma"] * self.attn["proj"](attended)
        return tokens + self.ls2["gamma"] * self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(tokens))))


class Vit(nn.Module):
    def __init__(self, width: int, taps: tuple[int, ...]) -> None:
        super().__init__()
        self.taps = taps
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + TABLE_SIDE**2, width))
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width, PATCH, PATCH)})
        self.blocks = nn.ModuleList(_Block(width) for _ in range(taps[-1] + 1))
        self.norm = nn.LayerNorm(width, eps=1e-6)

    def forward(self, images: Maps) -> list[Maps]:
        """The tapped blocks' outputs, with one cell per patch."""
        rows, columns = (side // PATCH for side in images.shape[2:])
        patches = self.patch_embed["proj"](resize(images, (rows * PATCH, columns * PATCH)))
        patches = (patches + self._positions(rows, columns)).flatten(2).transpose(1, 2)
        tokens = torch.cat([(self.cls_token + self.pos_embed[:, :1]).expand(len(images), -1, -1), patches], dim=1)
        tapped = []
        for index, block in enumerate(self.blocks):
            tokens = block(tokens)
            if index in self.taps:
                tapped.append(self.norm(tokens[:, 1:]).unflatten(1, (rows, columns)).permute(0, 3, 1, 2))
        return tapped

    def _positions(self, rows: int, columns: int) -> Maps:
        table = self.pos_embed[:, 1:].unflatten(1, (TABLE_SIDE, TABLE_SIDE)).permute(0, 3, 1, 2)
        if rows == columns == TABLE_SIDE:
            return table
        # By factor, not by size: the extra 0.1 shifts the samples, and the weights were trained with that shift.
        factors = ((rows + 0.1) / TABLE_SIDE, (columns + 0.1) / TABLE_SIDE)
        return F.interpolate(table, scale_factor=factors, mode="bicubic")

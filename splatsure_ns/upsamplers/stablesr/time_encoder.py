"""The time-aware encoder, which turns the photo's latent into guidance for each level of the UNet.

Attribute names and positions in sequences are those of the checkpoint.
"""

from collections import OrderedDict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from diffusers.models.embeddings import get_timestep_embedding
from jaxtyping import Float, Int
from torch import Tensor, nn

from splatsure_ns.upsamplers.stablesr.layers import Features, Latents, conv3x3, group_norm

_HEADS = 4


class TimeAwareEncoder(nn.Module):
    def __init__(self, widths: Sequence[int], feature_width: int) -> None:
        super().__init__()
        self.sinusoid_width = width = widths[0]
        time = 4 * width
        self.time_embed = nn.Sequential(nn.Linear(width, time), nn.SiLU(), nn.Linear(time, time))
        self.input_blocks = nn.ModuleList([_Stage(conv3x3(4, width))])
        for level, level_width in enumerate(widths):
            is_coarsest = level == len(widths) - 1
            for _ in range(2):
                attention = [] if is_coarsest else [_Attention(level_width)]
                self.input_blocks.append(_Stage(_ResBlock(width, level_width, time), *attention))
                width = level_width
            if not is_coarsest:
                self.input_blocks.append(_Stage(nn.Sequential(OrderedDict(op=conv3x3(width, width, stride=2)))))
        self.middle_block = _Stage(_ResBlock(width, width, time), _Attention(width), _ResBlock(width, width, time))
        self.fea_tran = nn.ModuleList(_ResBlock(level_width, feature_width, time) for level_width in widths)

    def forward(self, latent: Latents, timesteps: Int[Tensor, " batch"]) -> list[Features]:
        """Features at 1, 1/2, 1/4 and 1/8 of the latent's size."""
        sinusoid = get_timestep_embedding(timesteps, self.sinusoid_width, flip_sin_to_cos=True, downscale_freq_shift=0)
        time = self.time_embed(sinusoid.to(latent.dtype))
        x, levels = latent, []
        for index, stage in enumerate(self.input_blocks):
            x = stage(x, time)
            if index in (2, 5, 8):
                levels.append(x)
        levels.append(self.middle_block(x, time))
        return [block(level, time) for block, level in zip(self.fea_tran, levels, strict=True)]


class _Stage(nn.ModuleList):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__(layers)

    def forward(self, x: Features, time: Float[Tensor, "batch time"]) -> Features:
        for layer in self:
            x = layer(x, time) if isinstance(layer, _ResBlock) else layer(x)
        return x


class _ResBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, time: int) -> None:
        super().__init__()
        self.in_layers = nn.Sequential(group_norm(inputs), nn.SiLU(), conv3x3(inputs, outputs))
        self.emb_layers = nn.Sequential(nn.SiLU(), nn.Linear(time, outputs))
        self.out_layers = nn.Sequential(group_norm(outputs), nn.SiLU(), nn.Identity(), conv3x3(outputs, outputs))
        self.skip_connection = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Features, time: Float[Tensor, "batch time"]) -> Features:
        return self.skip_connection(x) + self.out_layers(self.in_layers(x) + self.emb_layers(time)[..., None, None])


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = group_norm(width)
        self.qkv = nn.Conv1d(width, 3 * width, 1)
        self.proj_out = nn.Conv1d(width, width, 1)

    def forward(self, x: Features) -> Features:
        # The channels run head by head, each with its own query, key and value.
        heads = self.qkv(self.norm(x).flatten(2)).unflatten(1, (_HEADS, 3, -1)).mT
        # A single token passes for contiguous as it is, with a stride of 1, which CUDA's attention kernels refuse.
        heads = heads.clone(memory_format=torch.contiguous_format)
        attended = F.scaled_dot_product_attention(*heads.unbind(2))
        return x + self.proj_out(attended.mT.flatten(1, 2)).reshape(x.shape)

"""OpenCLIP's text encoder, needed only to embed the empty prompt."""

from collections import OrderedDict

import torch
from jaxtyping import Float
from torch import Tensor, nn

HEAD_WIDTH = 64
# Stable Diffusion 2 stops one layer early, and OpenCLIP pads with zeros.
LAYERS = 23
EMPTY_PROMPT = (49406, 49407) + (0,) * 75


class TextEncoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding(49408, width)
        self.positional_embedding = nn.Parameter(torch.empty(len(EMPTY_PROMPT), width))
        self.transformer = nn.Sequential(OrderedDict(resblocks=nn.Sequential(*(_Layer(width) for _ in range(LAYERS)))))
        self.ln_final = nn.LayerNorm(width)

    def forward(self) -> Float[Tensor, "1 tokens width"]:
        tokens = torch.tensor([EMPTY_PROMPT], device=self.positional_embedding.device)
        return self.ln_final(self.transformer(self.token_embedding(tokens) + self.positional_embedding))


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.MultiheadAttention(width, width // HEAD_WIDTH, batch_first=True)
        self.mlp = nn.Sequential(
            OrderedDict(c_fc=nn.Linear(width, 4 * width), gelu=nn.GELU(), c_proj=nn.Linear(4 * width, width))
        )

    def forward(self, x: Float[Tensor, "batch tokens width"]) -> Float[Tensor, "batch tokens width"]:
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
        normed = self.ln_1(x)
        x = x + self.attn(normed, normed, normed, attn_mask=future, need_weights=False)[0]
        return x + self.mlp(self.ln_2(x))

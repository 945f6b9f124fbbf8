"""Stable Diffusion 2's UNet with a spatial feature transform (SFT) in every ResBlock."""

from collections.abc import Sequence

from diffusers import UNet2DConditionModel
from jaxtyping import Float, Int
from torch import Tensor, nn

from splatsure_ns.upsamplers.stablesr.layers import Features, Latents, conv3x3, group_norm
from splatsure_ns.upsamplers.stablesr.text import HEAD_WIDTH

_SFT_WIDTH = 128


class SftUnet(nn.Module):
    def __init__(self, widths: Sequence[int], context_width: int, feature_width: int) -> None:
        super().__init__()
        self.base = UNet2DConditionModel(
            block_out_channels=tuple(widths),
            cross_attention_dim=context_width,
            attention_head_dim=tuple(width // HEAD_WIDTH for width in widths),  # diffusers reads these as head counts.
            use_linear_projection=True,
        )
        self._guidance: list[Features] = []
        blocks = [*self.base.down_blocks, self.base.mid_block, *self.base.up_blocks]
        for block, level in zip(blocks, (0, 1, 2, 3, 3, 3, 2, 1, 0), strict=True):
            for resnet in block.resnets:
                resnet.spade = _Sft(resnet.out_channels, feature_width, self._guidance, level)
                resnet.conv2.register_forward_hook(resnet.spade.modulate)  # Before the shortcut is added.

    def forward(
        self,
        noisy: Latents,
        timesteps: Int[Tensor, " batch"],
        context: Float[Tensor, "1 tokens width"],
        guidance: list[Features],
    ) -> Latents:
        # diffusers passes no extra argument down to its ResBlocks, so they all look into this one list.
        self._guidance[:] = guidance
        return self.base(noisy, timesteps, context.expand(len(noisy), -1, -1)).sample


class _Sft(nn.Module):
    def __init__(self, width: int, feature_width: int, guidance: list[Features], level: int) -> None:
        super().__init__()
        self.guidance, self.level = guidance, level
        self.param_free_norm = group_norm(width)  # The checkpoint's name; it does have parameters.
        self.mlp_shared = nn.Sequential(conv3x3(feature_width, _SFT_WIDTH), nn.ReLU())
        self.mlp_gamma = conv3x3(_SFT_WIDTH, width)
        self.mlp_beta = conv3x3(_SFT_WIDTH, width)

    def modulate(self, convolution: nn.Module, inputs: tuple[Features], output: Features) -> Features:
        shared = self.mlp_shared(self.guidance[self.level])
        return self.param_free_norm(output) * (1 + self.mlp_gamma(shared)) + self.mlp_beta(shared)

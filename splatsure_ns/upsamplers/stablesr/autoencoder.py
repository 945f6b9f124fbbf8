"""Stable Diffusion's autoencoder with controllable feature wrapping (CFW): the decoder consults the encoder."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKL
from torch import nn

from splatsure_ns.upsamplers.interface import Images
from splatsure_ns.upsamplers.stablesr.layers import Features, Latents, conv3x3, group_norm

_FUSED_LEVELS = (1, 2)
_GROWTH = 32


class CfwAutoencoder(nn.Module):
    """Images are in [-1, 1]. With a CFW weight of 0 it is the plain autoencoder, and has no fusion layers."""

    def __init__(self, widths: Sequence[int], cfw_weight: float) -> None:
        super().__init__()
        self.base = AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * len(widths),
            up_block_types=("UpDecoderBlock2D",) * len(widths),
            block_out_channels=tuple(widths),
            layers_per_block=2,
        )
        self.cfw_weight = cfw_weight
        self.fused_levels = _FUSED_LEVELS if cfw_weight else ()
        for level in self.fused_levels:
            self.base.decoder.add_module(f"fusion_layer_{level}", _fusion(widths[level]))

    def encode(self, image: Images) -> tuple[Features, dict[int, Features]]:
        """The latent's mean and log-variance, stacked, and the features that `decode` needs, by level."""
        encoder, features = self.base.encoder, {}
        x = encoder.conv_in(image)
        for level, block in enumerate(encoder.down_blocks):
            for resnet in block.resnets:
                x = resnet(x, None)
            if level in self.fused_levels:
                features[level] = x
            for downsampler in block.downsamplers or ():
                x = downsampler(x)
        x = encoder.conv_out(F.silu(encoder.conv_norm_out(encoder.mid_block(x))))
        return self.base.quant_conv(x), features

    def decode(self, latent: Latents, features: dict[int, Features]) -> Images:
        decoder = self.base.decoder
        x = decoder.mid_block(decoder.conv_in(self.base.post_quant_conv(latent)))
        for level, block in zip((3, 2, 1, 0), decoder.up_blocks, strict=True):
            for resnet in block.resnets:
                x = resnet(x, None)
            if level in self.fused_levels:
                fusion = decoder.get_submodule(f"fusion_layer_{level}")
                x = x + self.cfw_weight * fusion(torch.cat([features[level], x], dim=1))
            for upsampler in block.upsamplers or ():
                x = upsampler(x)
        return decoder.conv_out(F.silu(decoder.conv_norm_out(x)))


def _fusion(width: int) -> nn.Module:
    return nn.Sequential(
        OrderedDict(
            encode_enc_1=_ResBlock(2 * width, width),
            encode_enc_2=nn.Sequential(_Rrdb(width), _Rrdb(width)),
            encode_enc_3=_ResBlock(width, width),
        )
    )


class _ResBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = group_norm(inputs, eps=1e-6), conv3x3(inputs, outputs)
        self.norm2, self.conv2 = group_norm(outputs, eps=1e-6), conv3x3(outputs, outputs)
        self.conv_out = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Features) -> Features:
        return self.conv_out(x) + self.conv2(F.silu(self.norm2(self.conv1(F.silu(self.norm1(x))))))


class _Rrdb(nn.Module):
    """ESRGAN's residual-in-residual dense block."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.rdb1, self.rdb2, self.rdb3 = (_DenseBlock(width) for _ in range(3))

    def forward(self, x: Features) -> Features:
        return x + 0.2 * self.rdb3(self.rdb2(self.rdb1(x)))


class _DenseBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.conv2, self.conv3, self.conv4 = (conv3x3(width + n * _GROWTH, _GROWTH) for n in range(4))
        self.conv5 = conv3x3(width + 4 * _GROWTH, width)

    def forward(self, x: Features) -> Features:
        grown = x
        for convolution in (self.conv1, self.conv2, self.conv3, self.conv4):
            grown = torch.cat([grown, F.leaky_relu(convolution(grown), 0.2)], dim=1)
        return x + 0.2 * self.conv5(grown)

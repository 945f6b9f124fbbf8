"""The authors' (latent diffusion) name for each parameter of our diffusers modules.

diffusers' own converters are private, and drop unknown keys silently. Going this way round, every parameter asks for
exactly one key, and an error can quote it as it stands in the file.
"""

import re
from collections.abc import Callable

Rules = list[tuple[str, str | Callable[[re.Match[str]], str]]]

_UNET: Rules = [
    (r"(resnets\.\d)\.norm1", r"\1.in_layers.0"),
    (r"(resnets\.\d)\.conv1", r"\1.in_layers.2"),
    (r"(resnets\.\d)\.norm2", r"\1.out_layers.0"),
    (r"(resnets\.\d)\.conv2", r"\1.out_layers.3"),
    (r"time_emb_proj", "emb_layers.1"),
    (r"conv_shortcut", "skip_connection"),
    (r"^time_embedding\.linear_1", "time_embed.0"),
    (r"^time_embedding\.linear_2", "time_embed.2"),
    (r"^conv_in", "input_blocks.0.0"),
    (r"^conv_norm_out", "out.0"),
    (r"^conv_out", "out.2"),
    # The authors number the layers of all levels in one run, three to a level.
    (r"^down_blocks\.(\d)\.resnets\.(\d)", lambda m: f"input_blocks.{3 * int(m[1]) + int(m[2]) + 1}.0"),
    (r"^down_blocks\.(\d)\.attentions\.(\d)", lambda m: f"input_blocks.{3 * int(m[1]) + int(m[2]) + 1}.1"),
    (r"^down_blocks\.(\d)\.downsamplers\.0\.conv", lambda m: f"input_blocks.{3 * int(m[1]) + 3}.0.op"),
    (r"^mid_block\.resnets\.(\d)", lambda m: f"middle_block.{2 * int(m[1])}"),
    (r"^mid_block\.attentions\.0", "middle_block.1"),
    (r"^up_blocks\.(\d)\.resnets\.(\d)", lambda m: f"output_blocks.{3 * int(m[1]) + int(m[2])}.0"),
    (r"^up_blocks\.(\d)\.attentions\.(\d)", lambda m: f"output_blocks.{3 * int(m[1]) + int(m[2])}.1"),
    (r"^up_blocks\.0\.upsamplers\.0", "output_blocks.2.1"),  # The coarsest level has no attention before it.
    (r"^up_blocks\.(\d)\.upsamplers\.0", lambda m: f"output_blocks.{3 * int(m[1]) + 2}.2"),
]

_AUTOENCODER: Rules = [
    (r"conv_shortcut", "nin_shortcut"),
    (r"conv_norm_out", "norm_out"),
    (r"mid_block\.resnets\.(\d)", lambda m: f"mid.block_{int(m[1]) + 1}"),
    (r"mid_block\.attentions\.0", "mid.attn_1"),
    (r"group_norm", "norm"),
    (r"to_out\.0", "proj_out"),
    (r"to_([qkv])", r"\1"),
    (r"down_blocks", "down"),
    (r"up_blocks\.(\d)", lambda m: f"up.{3 - int(m[1])}"),
    (r"resnets", "block"),
    (r"samplers\.0", "sample"),
]


def unet_key(name: str) -> str:
    return _apply(_UNET, name)


def autoencoder_key(name: str) -> str:
    return _apply(_AUTOENCODER, name)


def _apply(rules: Rules, name: str) -> str:
    name = name.removeprefix("base.")  # Our modules keep the diffusers model under this attribute.
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name

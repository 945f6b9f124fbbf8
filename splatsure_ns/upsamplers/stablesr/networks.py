"""StableSR's four networks, sized by the checkpoint's own shapes."""

from dataclasses import dataclass

from splatsure_ns.upsamplers.stablesr.autoencoder import CfwAutoencoder
from splatsure_ns.upsamplers.stablesr.checkpoint import Checkpoint
from splatsure_ns.upsamplers.stablesr.key_names import autoencoder_key, unet_key
from splatsure_ns.upsamplers.stablesr.text import TextEncoder
from splatsure_ns.upsamplers.stablesr.time_encoder import TimeAwareEncoder
from splatsure_ns.upsamplers.stablesr.unet import SftUnet

TEXT, _ENCODER, UNET = "cond_stage_model.model.", "structcond_stage_model.", "model.diffusion_model."


@dataclass(frozen=True)
class Networks:
    text: TextEncoder
    encoder: TimeAwareEncoder
    unet: SftUnet
    autoencoder: CfwAutoencoder


def load_networks(
    main: Checkpoint, cfw: Checkpoint | None, cfw_weight: float, clip: Checkpoint | None = None
) -> Networks:
    """Without the CFW file, the autoencoder is the main file's and the weight must be 0.

    `clip` is OpenCLIP's own file, for a main one that has no text encoder.
    """
    text, text_prefix = (main, TEXT) if clip is None else (clip, "")
    context_width = text.width(f"{text_prefix}transformer.resblocks.0.")
    feature_width = main.width(f"{_ENCODER}fea_tran.0.")
    encoder_widths, unet_widths = (
        [main.width(f"{prefix}input_blocks.{index}.0.") for index in (2, 5, 8, 11)] for prefix in (_ENCODER, UNET)
    )
    source, prefix = (main, "first_stage_model.") if cfw is None else (cfw, "")
    autoencoder_widths = [source.width(f"{prefix}encoder.down.{level}.block.1.") for level in range(4)]
    return Networks(
        text.load(lambda: TextEncoder(context_width), text_prefix),
        main.load(lambda: TimeAwareEncoder(encoder_widths, feature_width), _ENCODER),
        main.load(lambda: SftUnet(unet_widths, context_width, feature_width), UNET, unet_key),
        source.load(lambda: CfwAutoencoder(autoencoder_widths, cfw_weight), prefix, autoencoder_key),
    )

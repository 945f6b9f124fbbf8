"""Upsamplers enlarge the training photos, where the SR weight asks for it, into a disk cache."""

from splatsure_ns.upsamplers.config import UpsamplerConfig
from splatsure_ns.upsamplers.run import check_upsampler, upsample_photos
from splatsure_ns.upsamplers.tiles.cache import SrImage

__all__ = ["SrImage", "UpsamplerConfig", "check_upsampler", "upsample_photos"]

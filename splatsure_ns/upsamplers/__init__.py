"""Upsamplers enlarge the training photos, where the SR weight asks for it, into a disk cache."""

from splatsure_ns.upsamplers.cache import SrImage
from splatsure_ns.upsamplers.config import UpsamplerConfig
from splatsure_ns.upsamplers.run import check_upsampler, upsample_photos

__all__ = ["SrImage", "UpsamplerConfig", "check_upsampler", "upsample_photos"]

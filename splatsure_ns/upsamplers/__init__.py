"""Upsamplers enlarge the training photos, where the SR weight asks for it, into a disk cache."""

from splatsure_ns.upsamplers.choice import choose_upscaler
from splatsure_ns.upsamplers.config import UpsamplerConfig
from splatsure_ns.upsamplers.interface import Photo, SrImage, Upscaler

__all__ = ["Photo", "SrImage", "UpsamplerConfig", "Upscaler", "choose_upscaler"]

"""The built-in backbone: geometry first, with small networks that learn corrections to it."""

from rosplat_ns.backbones.sweep.backbone import SweepBackbone
from rosplat_ns.backbones.sweep.weights import load_sweep, save_sweep

__all__ = ["SweepBackbone", "load_sweep", "save_sweep"]

"""The built-in backbone: geometry first, with small networks that learn corrections to it."""

from rosplat_ns.backbones.sweep.backbone import SweepBackbone, load_sweep

__all__ = ["SweepBackbone", "load_sweep"]

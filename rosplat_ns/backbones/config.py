"""Choosing a backbone and its weights. This module imports no network."""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass, replace
from pathlib import Path

from rosplat_ns.backbones.depthsplat.releases import ReleaseName
from rosplat_ns.backbones.interface import Backbone
from rosplat_ns.backbones.weights import check_fit
from splat_core.errors import UserError
from splat_core.files.torch_files import read_torch_file

BUILDERS = {
    "sweep": "rosplat_ns.backbones.config:build_sweep",
    "depthsplat": "rosplat_ns.backbones.config:build_depthsplat",
}
"""Each is a function of a `BackboneConfig` and `pretrained`; without the latter, it need not load any weights."""

RUN_PREFIX = "_model.backbone."


@dataclass
class BackboneConfig:
    """The network that predicts a Gaussian for each input pixel."""

    name: str = "sweep"
    """'sweep' (built in, small), 'depthsplat' (the paper's; downloaded), or 'package.module:function' for your own."""
    weights: Path | None = None
    """A file of the backbone's own format, or a step-*.ckpt of a rosplat run. By default, the published weights."""
    release: ReleaseName | None = None
    """Which DepthSplat model. By default, the one that the weights file is, or else base-dl3dv-256x448-randview2-6."""
    scene_scale: float | None = None
    """DepthSplat's units per world unit. By default, fitted to each scene; 1 suits RealEstate10K and DL3DV chunks."""

    def resolved(self) -> BackboneConfig:
        """A copy from which the same network can be built anywhere, without the weights file."""
        config = replace(self, weights=self.weights and self.weights.resolve())
        if self.name == "depthsplat":
            from rosplat_ns.backbones.depthsplat.checkpoint import identify

            config.release = identify(self.weights, self.release)
        return config

    def build(self, pretrained: bool = True) -> Backbone:
        """Without `pretrained` no file is read, and the caller must load weights."""
        if self.name != "depthsplat" and (self.release is not None or self.scene_scale is not None):
            raise UserError(f"The backbone options release and scene-scale are for 'depthsplat', not '{self.name}'.")
        try:
            builder = pkgutil.resolve_name(BUILDERS.get(self.name, self.name))
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(
                f"There is no backbone '{self.name}' ({error}). Use {', '.join(BUILDERS)} or package.module:function."
            ) from error
        if not (pretrained and self.weights and self.weights.suffix == ".ckpt"):
            return builder(self, pretrained)
        stored = read_torch_file(self.weights)
        if not isinstance(stored, dict) or "pipeline" not in stored:
            return builder(self, pretrained)
        backbone = builder(self, False)
        run = stored["pipeline"]
        state = {key.removeprefix(RUN_PREFIX): run[key] for key in run if key.startswith(RUN_PREFIX)}
        check_fit(state, backbone.state_dict(), self.weights, f"the backbone '{self.name}'")
        backbone.load_state_dict(state)
        return backbone


def build_sweep(config: BackboneConfig, pretrained: bool) -> Backbone:
    from rosplat_ns.backbones.sweep import SweepBackbone, load_sweep

    return load_sweep(config.weights) if pretrained else SweepBackbone()


def build_depthsplat(config: BackboneConfig, pretrained: bool) -> Backbone:
    from rosplat_ns.backbones.depthsplat.checkpoint import load_depthsplat

    return load_depthsplat(config.weights, config.release, config.scene_scale, pretrained)

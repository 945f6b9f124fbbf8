"""Choosing a backbone and its weights. This module imports no network."""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass, replace
from pathlib import Path

from rosplat_ns.backbones.depthsplat.releases import RELEASES, ReleaseName
from rosplat_ns.backbones.interface import Backbone
from rosplat_ns.backbones.weights import check_fit
from splat_core.errors import UserError
from splat_core.files.torch_files import read_torch_file
from splat_core.stored.run import CHECKPOINT_FOLDER, Run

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
    """A file of the backbone's own format; or a rosplat run's folder or step-*.ckpt, which brings the run's other
    backbone options with it. By default, the published weights."""
    release: ReleaseName | None = None
    """Which DepthSplat model. By default, the one that the weights file is, or else base-dl3dv-256x448-randview2-6."""
    scene_scale: float | None = None
    """DepthSplat's units per world unit. By default, fitted to each scene; 1 suits RealEstate10K and DL3DV chunks."""

    def resolved(self) -> BackboneConfig:
        """A copy from which the same network can be built anywhere, without the weights file."""
        config = replace(self, weights=self.weights and self.weights.resolve())._with_options_of_run()
        if config.name == "depthsplat":
            from rosplat_ns.backbones.depthsplat.checkpoint import identify

            config.release = identify(config.weights, config.release)
        return config

    def _with_options_of_run(self) -> BackboneConfig:
        """If the weights are a run's, its options replace those that are at their defaults here."""
        weights = self.weights
        if weights and weights.is_dir():
            weights = Run.at(weights, "The backbone's weights folder").checkpoint
        stored = {}
        if weights and weights.suffix == ".ckpt" and weights.resolve().parent.name == CHECKPOINT_FOLDER:
            stored = Run(weights.resolve()).option("pipeline.model.backbone", {})
        name, release, scale = str(stored.get("name", self.name)), stored.get("release"), stored.get("scene_scale")
        if self.name not in (name, BackboneConfig.name):
            return replace(self, weights=weights)
        if name not in (self.name, *BUILDERS):  # A run from someone else must not choose what code is run.
            raise UserError(
                f"{weights} was trained with the backbone '{name}', which is code from outside this package. "
                "If you trust it, give that as the backbone's name."
            )
        if release not in (None, *RELEASES) or not isinstance(scale, float | int | None):
            raise UserError(f"The run of {weights} has an unknown release or scene scale: {release!r}, {scale!r}.")
        return BackboneConfig(
            name, weights, self.release or release, scale if self.scene_scale is None else self.scene_scale
        )

    def build(self, pretrained: bool = True) -> Backbone:
        """Without `pretrained` no file is read, and the caller must load weights."""
        return (self._with_options_of_run() if pretrained else self)._build(pretrained)

    def _build(self, pretrained: bool) -> Backbone:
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

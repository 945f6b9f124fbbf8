"""The model: a backbone, and one prediction of it stored as a Splatfacto scene."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any

import torch
from jaxtyping import UInt8
from nerfstudio.models.base_model import ModelConfig
from nerfstudio.models.splatfacto import SplatfactoModelConfig
from torch import Tensor, nn

from rosplat_ns.backbones.config import BackboneConfig
from rosplat_ns.backbones.interface import PosedImages
from rosplat_ns.data.options import InputConfig
from rosplat_ns.modules.settling import PredictedScene
from rosplat_ns.options import LossConfig, NormalizationConfig
from rosplat_ns.prediction import predict
from splat_core.errors import UserError
from splat_core.files.digests import digest
from splat_core.gaussians import Gaussians
from splat_core.host.model import SplatModel, SplatModelConfig
from splat_core.host.options import refuse
from splat_core.render.records import MAX_SH_DEGREE

HONOURED_SPLATFACTO_OPTIONS = {"background_color", "sh_degree", "color_corrected_metrics"}


@dataclass
class RoSplatModelConfig(SplatModelConfig):
    _target: type = field(default_factory=lambda: RoSplatModel)
    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    inputs: InputConfig = field(default_factory=InputConfig)
    normalization: NormalizationConfig = field(default_factory=NormalizationConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    backdrop: bool | None = None
    """Whether soft Gaussians fill the places that no input saw (not in the paper). None: unless the photos show a
    cut-out object."""
    fit_photos: bool = False  # The method turns it on. Runs from before it existed get this value.
    """On one capture and in the surface mode, merge each predicted scene and fit it briefly to the training photos
    (not in the paper). Without, it is feed-forward."""

    def check(self) -> None:
        super().check()
        self.inputs.check()
        self.normalization.check()
        for name, weight in vars(self.loss).items():
            if not weight >= 0:
                raise UserError(f"The option loss.{name.replace('_', '-')} is {weight}. Give 0 or more.")
        refuse(self, "Its backbones size their Gaussians for the classic mode.", rasterize_mode="classic")
        refuse(self, "It takes the poses as given.", camera_optimizer__mode="off")
        names = {each.name for each in fields(SplatfactoModelConfig)} - {each.name for each in fields(ModelConfig)}
        defaults = SplatModelConfig()
        unused = {name: getattr(defaults, name) for name in sorted(names - HONOURED_SPLATFACTO_OPTIONS)}
        refuse(self, "It predicts its Gaussians, and trains only the backbone.", **unused)


class RoSplatModel(SplatModel):
    """The backbone's weights are blank until a checkpoint or `load_pretrained` fills them."""

    config: RoSplatModelConfig
    start_digest: UInt8[Tensor, " bytes"]
    """Of the weights that the run started from. Empty if they are unknown."""

    def populate_modules(self) -> None:
        self.backbone = self.config.backbone.build(pretrained=False)
        self.config.sh_degree = min(self.config.sh_degree, self.backbone.sh_degree)
        super().populate_modules()
        self.gauss_params.requires_grad_(False)
        self.register_buffer("start_digest", torch.zeros(0, dtype=torch.uint8))
        self.preview: Gaussians | None = None  # Drawn in place of the stored scene, and never saved.

    def load_pretrained(self) -> None:
        weights = self.config.backbone.build().state_dict()
        self.backbone.load_state_dict(weights)
        self.start_digest = _digest_of(weights).to(self.device)

    def return_to_start(self) -> None:
        """Does nothing if the weights that the options name have changed since, as shipped ones do between releases."""
        if len(self.start_digest):
            weights = self.config.backbone.build().state_dict()
            if _digest_of(weights).equal(self.start_digest.cpu()):
                self.backbone.load_state_dict(weights)

    def load_state_dict(self, state: Mapping[str, Tensor], **kwargs: Any) -> None:  # type: ignore[override]
        super().load_state_dict({"start_digest": self.start_digest[:0], **state}, **kwargs)  # Older runs have none.

    def stored_scene(self) -> Gaussians:
        return super().scene()

    def scene(self, sh_degree: int = MAX_SH_DEGREE) -> Gaussians:
        preview = self.preview
        return super().scene(sh_degree) if preview is None else preview

    def predict(self, inputs: PosedImages) -> Gaussians:
        """Feed-forward, as the backbone is trained and judged."""
        with self.predicting():
            scene = predict(self.backbone, inputs.to(self.device), self.config.normalization, self.config.backdrop)
        return self.as_stored(scene)

    @contextmanager
    def predicting(self) -> Iterator[None]:
        was_training = self.backbone.training
        self.backbone.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.backbone.train(was_training)

    def as_stored(self, scene: PredictedScene) -> Gaussians:
        return replace(scene.gaussians, colors=scene.gaussians.colors[:, : (self.config.sh_degree + 1) ** 2])

    def get_param_groups(self) -> dict[str, list[nn.Parameter]]:
        """A submodule named `pretrained`, such as DepthSplat's ViT, learns at its own, lower rate."""
        groups: dict[str, list[nn.Parameter]] = {}
        for name, parameter in self.backbone.named_parameters():
            if parameter.requires_grad:
                groups.setdefault("pretrained" if "pretrained" in name.split(".") else "backbone", []).append(parameter)
        return groups


def _digest_of(weights: Mapping[str, Tensor]) -> UInt8[Tensor, " bytes"]:
    text = digest(*(values.float() for values in weights.values()))
    return torch.tensor(list(bytes.fromhex(text)), dtype=torch.uint8)

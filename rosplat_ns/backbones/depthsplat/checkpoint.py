"""Finding, recognizing and loading DepthSplat checkpoints."""

from pathlib import Path

import torch

from rosplat_ns.backbones.depthsplat.backbone import DepthSplatBackbone
from rosplat_ns.backbones.depthsplat.releases import DEFAULT_RELEASE, RELEASES, REPOSITORY, ReleaseName, file_name
from rosplat_ns.backbones.weights import check_fit
from splat_core.errors import UserError
from splat_core.files.digests import file_sha256
from splat_core.files.downloads import hub_file
from splat_core.files.torch_files import read_torch_file, weights_in


def load_depthsplat(
    weights: Path | None, stated: ReleaseName | None, scene_scale: float | None, pretrained: bool
) -> DepthSplatBackbone:
    if scene_scale is not None and not scene_scale > 0:
        raise UserError(f"The backbone option scene-scale must be positive, not {scene_scale}.")
    name = identify(weights, stated) if pretrained or stated is None else stated
    with torch.device("meta"):  # Random values for up to 354 million parameters would only be overwritten.
        backbone = DepthSplatBackbone(RELEASES[name], scene_scale)
    if not pretrained:
        return backbone.to_empty(device="cpu")
    way_out = "Download it yourself and give its path as the backbone's weights, or use the built-in backbone 'sweep'."
    path = weights or hub_file(REPOSITORY, file_name(name), "Its terms are on that page.", way_out)
    state = weights_in(read_torch_file(path))
    check_fit(state, backbone.encoder.state_dict(prefix="encoder."), path, f"DepthSplat's {name}")
    backbone.load_released(state)
    return backbone


def identify(path: Path | None, stated: ReleaseName | None) -> ReleaseName:
    """The release whose settings go with these weights. Shapes alone do not tell."""
    if path is None:
        return stated or DEFAULT_RELEASE
    if not path.is_file():
        raise UserError(f"The backbone's weights {path} do not exist.")
    marks = {path.stem[-8:], file_sha256(path)[:8]}
    for name, release in RELEASES.items():
        if release.superseded_digest in marks:
            raise UserError(
                f"{path} is a withdrawn DepthSplat checkpoint, which would load but render wrongly. "
                f"Use {file_name(name)} from huggingface.co/{REPOSITORY}."
            )
        if release.digest in marks:
            if stated not in (None, name):
                raise UserError(f"{path} is DepthSplat's {name}, but the release option says {stated}.")
            return name
    if stated is None:
        raise UserError(
            f"{path} is not one of DepthSplat's released files, so its settings are unknown. "
            f"Set the backbone's release option to the model that it was trained from: {', '.join(RELEASES)}."
        )
    return stated

"""Finding, recognizing and loading DepthSplat checkpoints."""

import hashlib
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download

from rosplat_ns.backbones.config import BackboneConfig
from rosplat_ns.backbones.depthsplat.backbone import DepthSplatBackbone
from rosplat_ns.backbones.depthsplat.releases import DEFAULT_RELEASE, RELEASES, REPOSITORY, ReleaseName, file_name
from rosplat_ns.backbones.weights import check_fit, read_torch_file
from splat_core.errors import UserError


def build_depthsplat(config: BackboneConfig, pretrained: bool) -> DepthSplatBackbone:
    if config.scene_scale is not None and not config.scene_scale > 0:
        raise UserError(f"The backbone option scene-scale must be positive, not {config.scene_scale}.")
    name = identify(config) if pretrained or config.release is None else config.release
    with torch.device("meta"):  # Random values for up to 354 million parameters would only be overwritten.
        backbone = DepthSplatBackbone(RELEASES[name], config.scene_scale)
    if not pretrained:
        return backbone.to_empty(device="cpu")
    path = config.weights or _download(name)
    stored = read_torch_file(path)
    state = stored.get("state_dict", stored) if isinstance(stored, dict) else {}
    check_fit(state, backbone.encoder.state_dict(prefix="encoder."), path, f"DepthSplat's {name}")
    backbone.load_released(state)
    return backbone


def identify(config: BackboneConfig) -> ReleaseName:
    """The release whose settings go with the configured weights. Shapes alone do not tell."""
    path = config.weights
    if path is None:
        return config.release or DEFAULT_RELEASE
    if not path.is_file():
        raise UserError(f"The backbone's weights {path} do not exist.")
    marks = {path.stem[-8:], _digest(path)}
    for name, release in RELEASES.items():
        if release.superseded_digest in marks:
            raise UserError(
                f"{path} is a withdrawn DepthSplat checkpoint, which would load but render wrongly. "
                f"Use {file_name(name)} from huggingface.co/{REPOSITORY}."
            )
        if release.digest in marks:
            if config.release not in (None, name):
                raise UserError(f"{path} is DepthSplat's {name}, but the release option says {config.release}.")
            return name
    if config.release is None:
        raise UserError(
            f"{path} is not one of DepthSplat's released files, so its settings are unknown. "
            f"Set the backbone's release option to the model that it was trained from: {', '.join(RELEASES)}."
        )
    return config.release


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()[:8]


def _download(name: ReleaseName) -> Path:
    try:
        return Path(hf_hub_download(REPOSITORY, file_name(name)))
    except Exception as error:  # The hub's and its HTTP library's errors share no narrower base.
        raise UserError(
            f"{file_name(name)} could not be fetched from huggingface.co/{REPOSITORY} ({error}). Download it yourself "
            "and give its path as the backbone's weights, or use the built-in backbone 'sweep'."
        ) from error

"""The seven released DepthSplat models: their shapes, and the settings that their files do not hold."""

from dataclasses import dataclass
from typing import Literal

REPOSITORY = "haofeixu/depthsplat"
NEAR = 0.5
"""The nearest depth that any of the models can represent, in the units that they were trained in."""

ReleaseName = Literal[
    "small-re10k-256x256-view2",
    "base-re10k-256x256-view2",
    "large-re10k-256x256-view2",
    "base-re10k-256x448-view2",
    "base-dl3dv-256x448-randview2-6",
    "small-re10kdl3dv-448x768-randview4-10",
    "base-re10kdl3dv-448x768-randview2-6",
]
DEFAULT_RELEASE: ReleaseName = "base-dl3dv-256x448-randview2-6"


@dataclass(frozen=True)
class Layout:
    vit_width: int
    vit_taps: tuple[int, int, int, int]
    """The blocks whose outputs are used. The last is the ViT's last."""
    upsampler_width: int
    sweep_strides: tuple[int, ...]
    """Image pixels per cell of each plane sweep, coarsest first."""


LAYOUTS = {
    "small_u4": Layout(384, (2, 5, 8, 11), 32, (4,)),
    "small_u8": Layout(384, (2, 5, 8, 11), 32, (8,)),
    "base_u2": Layout(768, (2, 5, 8, 11), 48, (4, 2)),
    "base_u4": Layout(768, (2, 5, 8, 11), 48, (8, 4)),
    "large_u2": Layout(1024, (4, 11, 17, 23), 64, (4, 2)),
}


@dataclass(frozen=True)
class Release:
    layout: Layout
    max_scale: float
    far: float
    most_views: int
    """The largest number of input views in training."""
    digest: str
    """The first eight hex digits of the file's SHA-256, which end its name."""
    superseded_digest: str
    """The same for the file's older version, which has the same keys but another scale activation."""


RELEASES: dict[ReleaseName, Release] = {
    "small-re10k-256x256-view2": Release(LAYOUTS["small_u4"], 3, 100, 2, "cfeab6b1", "20f39ed8"),
    "base-re10k-256x256-view2": Release(LAYOUTS["base_u2"], 3, 100, 2, "ca7b6795", "fbe87117"),
    "large-re10k-256x256-view2": Release(LAYOUTS["large_u2"], 3, 100, 2, "e0f0f27a", "8ee2ec2c"),
    "base-re10k-256x448-view2": Release(LAYOUTS["base_u4"], 3, 100, 2, "fea94f65", "76a0605a"),
    "base-dl3dv-256x448-randview2-6": Release(LAYOUTS["base_u4"], 3, 200, 6, "02c7b19d", "d94d996f"),
    "small-re10kdl3dv-448x768-randview4-10": Release(LAYOUTS["small_u8"], 0.1, 200, 10, "c08188db", "1e257b90"),
    "base-re10kdl3dv-448x768-randview2-6": Release(LAYOUTS["base_u4"], 0.1, 200, 6, "f8ddd845", "f40abc4f"),
}


def file_name(name: ReleaseName) -> str:
    return f"depthsplat-gs-{name}-{RELEASES[name].digest}.pth"

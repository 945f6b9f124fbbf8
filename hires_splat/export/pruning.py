"""Which Gaussians an export leaves out."""

from collections.abc import Sequence

from splat_core.gaussians import Gaussians
from splat_core.render.records import MIN_ALPHA
from splat_core.view import View


def pruned(gaussians: Gaussians, views: Sequence[View], antialiased: bool) -> Gaussians:
    return gaussians[gaussians.opacities >= MIN_ALPHA]

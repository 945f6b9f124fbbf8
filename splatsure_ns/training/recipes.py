"""Whole ways to train: ours, the paper's, and two baselines."""

from dataclasses import dataclass
from typing import Literal

from splat_core.images.resampling import Filter

RecipeName = Literal["default", "paper", "srgs", "mip-splatting"]
SrWeighting = Literal["selective", "everywhere", "none"]


@dataclass(frozen=True)
class Recipe:
    lr_fraction: float
    """The share of the run spent in the LR stage."""
    sr_weighting: SrWeighting
    fresh_hr_model: bool = False
    """Start the HR stage from the sparse points again."""
    lr_pixel_filter: bool = False
    """Render the LR stage with Mip-Splatting's 2D filter, so that its Gaussians stay right at a larger size."""
    lr_budget_share: float = 1.0
    """How much of the Gaussian budget the LR stage may fill, if an HR stage follows."""
    smoothing: float = 0.0
    """The variance of Mip-Splatting's 3D filter, in px² of the closest photo."""
    fights_floaters: bool = False
    """Fill the gaps between the sparse points, clear the space around each camera, and prefer smooth surfaces."""
    shrink_filter: Filter = "area"
    """How an HR render is brought to the photo's size."""
    checks_upsampler: bool = False
    """Make each SR image agree with its photo, and use an upsampler more widely the less of that it needs."""


RECIPES: dict[RecipeName, Recipe] = {
    "default": Recipe(
        0.5,
        "selective",
        lr_pixel_filter=True,
        lr_budget_share=0.5,
        fights_floaters=True,
        shrink_filter="bicubic",
        checks_upsampler=True,
    ),
    "paper": Recipe(0.5, "selective", fresh_hr_model=True),
    "srgs": Recipe(0.0, "everywhere"),
    "mip-splatting": Recipe(1.0, "none", lr_pixel_filter=True, smoothing=0.2),
}

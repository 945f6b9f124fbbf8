"""Whole ways to train: ours, the paper's, and the baseline that needs its own rendering."""

from dataclasses import dataclass
from typing import Literal

from splatsure_ns.resampling import ShrinkFilter

RecipeName = Literal["default", "paper", "mip-splatting"]


@dataclass(frozen=True)
class Recipe:
    lr_fraction: float
    """The share of the run spent in the LR stage, unless the user says otherwise."""
    fresh_hr_model: bool = False
    """Start the HR stage from the sparse points again."""
    lr_pixel_filter: bool = False
    """Render the LR stage with Mip-Splatting's 2D filter, so that its Gaussians stay right at a larger size."""
    smoothing: float = 0.0
    """The variance of the 3D filter, in px² of the closest view at the size of the last stage."""
    shrink_filter: ShrinkFilter = "area"
    """How an HR render is brought to the photo's size."""
    back_projections: int = 0
    """Rounds that make each SR image agree with its photo."""
    weight_floor: float = 0.0
    half_fraction: float = 0.0
    highpass: bool = False
    one_schedule: bool = False


RECIPES: dict[RecipeName, Recipe] = {
    "default": Recipe(lr_fraction=0.4, lr_pixel_filter=True, shrink_filter="bicubic", back_projections=3),
    "paper": Recipe(lr_fraction=0.5, fresh_hr_model=True),
    "mip-splatting": Recipe(lr_fraction=1.0, lr_pixel_filter=True, smoothing=0.2),
}

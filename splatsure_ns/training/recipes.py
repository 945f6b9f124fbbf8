"""Whole ways to train: ours, the paper's, and two baselines."""

from dataclasses import dataclass
from typing import Literal

from splat_core.images.resampling import Filter
from splatsure_ns.training.length import MOST_GAUSSIANS

RecipeName = Literal["default", "paper", "srgs", "mip-splatting"]
SrWeighting = Literal["selective", "everywhere", "none"]
Background = Literal["random", "black", "white"]
FROM_POINTS, FROM_ROSPLAT = "points", "rosplat"


@dataclass(frozen=True)
class HostOptions:
    """Those of Splatfacto's options that a recipe chooses, unless the user does."""

    background_color: Background
    use_absgrad: bool
    densify_grad_thresh: float
    cull_alpha_thresh: float
    cull_scale_thresh: float
    stop_screen_size_at: int
    reset_alpha_every: int
    ssim_lambda: float


_OURS = HostOptions("random", True, 0.0008, 0.1, 0.5, 4000, 0, 0.5)  # Splatfacto's, but for the last two.
# 3DGS has a limit on screen size too, but clears the sizes just before it reads them.
_ORIGINAL_3DGS = HostOptions("black", False, 0.0002, 0.005, 0.1, 0, 30, 0.2)


@dataclass(frozen=True)
class Recipe:
    lr_fraction: float
    """The share of the run spent in the LR stage."""
    sr_weighting: SrWeighting
    follows_3dgs: bool = True
    """Train as the original 3DGS code does, and not as Splatfacto: with its thresholds, with sizes and the centres'
    rate counted in the cameras' extent, and with no pause after an opacity reset."""
    fresh_hr_model: bool = False
    """Start the HR stage from the sparse points again."""
    lr_pixel_filter: bool = False
    """Render the LR stage with Mip-Splatting's 2D filter, so that its Gaussians stay right at a larger size."""
    lr_budget_share: float = 1.0
    """How much of the Gaussian budget the LR stage may fill, if an HR stage follows."""
    smoothing: float = 0.0
    """The variance of Mip-Splatting's 3D filter, in px² of the closest photo."""
    start: str = FROM_POINTS
    """Or `FROM_ROSPLAT`, or the path of a scene."""
    keeps_off_cameras: bool = False
    surface_prior: bool = False
    fit_exposure: bool = False
    fit_blur: bool = False
    """Estimate the capture's blur and noise, and fit each photo's own blur."""
    refines_poses: bool = False
    """Turn the camera optimizer on, at a rate counted in pixels, and hold the cameras in the given frame."""
    suits_capture: bool = False
    """Choose the length, rates, Gaussian budget and harmonics from the photos, and draw any size as the trained one."""
    opacity_rate_factor: float = 1.0
    clamps_render: bool = False
    """To [0, 1], before the loss."""
    shrink_filter: Filter = "bicubic"
    """How an HR render is brought to the photo's size."""
    weight_filter: Filter = "bilinear"
    """How W is brought to the render's size."""
    skips_tiles: bool = False
    """Upscale only where a selective W is large."""
    checks_upsampler: bool = False
    """Make each SR image agree with its photo, and use an upsampler more widely the less of that it needs."""
    takes_turbo: bool = True
    """Whether the upsampler 'auto' is StableSR's Turbo model on CUDA, or else its original."""
    gaussians_on_cpu: int = 100_000
    """The budget there, unless it follows the photos."""

    def budget(self, device: str) -> int:
        """For a scene that does not follow the photos."""
        return self.gaussians_on_cpu if device == "cpu" else MOST_GAUSSIANS

    @property
    def host_options(self) -> HostOptions:
        return _ORIGINAL_3DGS if self.follows_3dgs else _OURS

    @property
    def follows_photos(self) -> bool:
        """Whether they limit the scene's size and harmonics. One that the user brings may hold more than they show."""
        return self.suits_capture and self.start in (FROM_POINTS, FROM_ROSPLAT)

    @property
    def scenes_trained(self) -> int:
        return 2 if self.fresh_hr_model and 0 < self.lr_fraction < 1 else 1


RECIPES: dict[RecipeName, Recipe] = {
    "default": Recipe(
        0.3,
        "selective",
        follows_3dgs=False,
        lr_pixel_filter=True,
        lr_budget_share=0.8,
        start=FROM_ROSPLAT,
        keeps_off_cameras=True,
        surface_prior=True,
        fit_exposure=True,
        fit_blur=True,
        refines_poses=True,
        suits_capture=True,
        skips_tiles=True,
        checks_upsampler=True,
        gaussians_on_cpu=200_000,
    ),
    # Its authors built on a later 3DGS than the other two did, which clamps and halves the opacities' rate.
    "paper": Recipe(
        0.5,
        "selective",
        fresh_hr_model=True,
        opacity_rate_factor=0.5,
        clamps_render=True,
        weight_filter="nearest",
        takes_turbo=False,
    ),
    "srgs": Recipe(0.0, "everywhere", shrink_filter="area"),
    "mip-splatting": Recipe(1.0, "none", lr_pixel_filter=True, smoothing=0.2),
}

"""The options of `ns-train splatsure`. Saved runs refer to these classes by module path."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import torch
from nerfstudio.cameras.camera_optimizers import CameraOptimizerConfig

from splat_core.errors import UserError, require_options
from splat_core.host.datamanager import SplatDataManagerConfig
from splat_core.host.model import SplatModelConfig
from splat_core.host.options import refuse
from splat_core.host.pipeline import SplatPipelineConfig
from splatsure_ns.datamanager import USUAL_SCALE, SplatsureDataManager
from splatsure_ns.model import SplatsureModel
from splatsure_ns.pipeline import SplatsurePipeline
from splatsure_ns.selective.weight_map import WeightNormalization
from splatsure_ns.training.recipes import (
    FROM_POINTS,
    FROM_ROSPLAT,
    RECIPES,
    Background,
    Recipe,
    RecipeName,
    SrWeighting,
)
from splatsure_ns.upsamplers import UpsamplerConfig

_RECIPE_OPTIONS = ("lr_fraction", "sr_weighting", "start", "fit_exposure", "fit_blur", "surface_prior")


@dataclass
class SplatsureDataManagerConfig(SplatDataManagerConfig):
    _target: type = field(default_factory=lambda: SplatsureDataManager)
    scale: int | None = None
    """How many times larger than the photos the scene is trained and rendered (paper: 4). 1 uses no SR. If None, 4
    for small photos, the baselines and a --downscale-factor; and else as much as the planned scene can hold."""
    max_target_side: int = 4096
    """With no --downscale-factor, the scale is lowered until the target's longer side is within this many pixels.
    Only photos that are larger themselves are shrunk."""

    def fitting_scale(self, side: int) -> int:
        """For photos whose longer side is this."""
        return min(self.scale or USUAL_SCALE, max(1, self.max_target_side // side))


@dataclass
class PoseConfig(CameraOptimizerConfig):
    mode: Literal["off", "SO3xR3", "SE3"] | None = None  # type: ignore[assignment]
    """How each photo's pose is refined. If None, the recipe's: SO3xR3 by default, and off for the baselines."""


@dataclass
class SplatsureModelConfig(SplatModelConfig):
    _target: type = field(default_factory=lambda: SplatsureModel)
    recipe: RecipeName = "default"
    """'paper' follows the authors' code: two full-length stages, and a fresh HR model. 'srgs' and 'mip-splatting' are
    those baselines."""
    start: str | None = None
    """'rosplat' (its prediction), 'points' (the sparse ones), a splat PLY file, or a run's folder. If None, the
    recipe's: rosplat by default (paper: points)."""
    fit_exposure: bool | None = None
    """Fit each photo's exposure and white balance. If None, the recipe's: True by default (paper: False)."""
    fit_blur: bool | None = None
    """Model the photos' blur and noise, so that the scene has neither. If None, the recipe's: True by default (paper:
    False)."""
    photo_blur: float | None = None
    """The photos' overall blur beyond a sharp photo's, as a Gaussian's σ in their pixels. If None, it is estimated."""
    surface_prior: bool | None = None
    """Prefer smooth, solid surfaces where the photos are far apart. If None, the recipe's: True by default (paper:
    False)."""
    camera_optimizer: PoseConfig = field(default_factory=PoseConfig)
    lr_fraction: float | None = None
    """The share of the steps spent at the photos' own size; 1 gives an LR-only model. If None, the recipe's: 0.3
    by default (paper: 0.5)."""
    sr_weighting: SrWeighting | None = None
    """Where the SR loss applies: by the weight map W (paper), everywhere, or nowhere. If None, the recipe's."""
    weight_floor: float | None = None
    """The least value of a selective W (paper: 0). If None, the default recipe sets it by how well the upsampler keeps
    to a photo: 0 for one that repaints it."""
    uniform_weight: float = 1.0
    """The value of W for sr-weighting 'everywhere' (SRGS: 1)."""
    sr_weight: float = 0.4
    """γ in (1 − γ)·L_LR + γ·L_SR (paper: 0.4)."""
    ssim_lambda: float | None = None  # type: ignore[assignment]
    """λ in (1 − λ)·L1 + λ·D-SSIM, for both losses. If None, the recipe's: 0.5 by default (paper: 0.2)."""
    ratio_threshold: float = 1.1
    """τ: a Gaussian counts as well seen if its largest screen radius is this many times its smallest (paper: 1.1)."""
    ratio_softness: float = 0.05
    """k: the width of the sigmoid around τ (paper: 0.05)."""
    weight_normalization: WeightNormalization = "stretch"
    """'stretch' spreads a faint W to [0, 1], as the authors' code does; 'mean' divides W by its mean."""
    max_gaussians: int | None = None
    """Densification stops at this count. If None, what the photos support and the steps can fit, up to 5 million. The
    baselines take 5 million on CUDA and 100,000 on a CPU."""
    coarse_steps: int | None = None
    """The first steps take the photos at half their size. If None, 30% of a run that does not enlarge large photos."""
    sh_degree: int | None = None  # type: ignore[assignment]
    """Of view-dependent colour. If None, 1 under 72 photos, 2 under 128, and else 3; the baselines take 3."""
    background_color: Background | None = None  # type: ignore[assignment]
    """Behind the scene in training. If None, the recipe's: random by default, and black for the baselines."""
    use_absgrad: bool | None = None  # type: ignore[assignment]
    """Densify by the sum of absolute gradients. If None, the recipe's: True by default (paper: False)."""
    densify_grad_thresh: float | None = None  # type: ignore[assignment]
    """A Gaussian grows above this screen gradient. If None, the recipe's: 0.0008 by default (paper: 0.0002)."""
    cull_alpha_thresh: float | None = None  # type: ignore[assignment]
    """Fainter Gaussians are pruned. If None, the recipe's: 0.1 by default (paper: 0.005)."""
    cull_scale_thresh: float | None = None  # type: ignore[assignment]
    """Larger Gaussians are pruned. If None, the recipe's: 0.5 by default (paper: 0.1 of the cameras' extent)."""
    stop_screen_size_at: int | None = None  # type: ignore[assignment]
    """The step after which screen size splits and prunes nothing. If None, the recipe's: 4000 by default (paper: 0)."""
    reset_alpha_every: int | None = None  # type: ignore[assignment]
    """Rounds of densification between opacity resets; 0 for none. If None, the recipe's: 0 by default (paper: 30)."""

    def full_recipe(self) -> Recipe:
        """With the user's changes."""
        changes = {name: value for name in _RECIPE_OPTIONS if (value := getattr(self, name)) is not None}
        return replace(RECIPES[self.recipe], **changes)

    def fill_from_recipe(self) -> None:
        for name, value in vars(RECIPES[self.recipe].host_options).items():
            if getattr(self, name) is None:
                setattr(self, name, value)
        if self.camera_optimizer.mode is None:
            self.camera_optimizer.mode = "SO3xR3" if RECIPES[self.recipe].refines_poses else "off"

    def check(self) -> None:
        super().check()
        refuse(self, "Gaussians split in two, as in Splatfacto itself.", n_split_samples=2)
        refuse(self, "It renders depth in training whenever a loss reads it.", output_depth_during_training=False)
        recipe = self.full_recipe()
        rules = [
            ("lr-fraction", 0 <= recipe.lr_fraction <= 1, "from 0 to 1"),
            ("lr-fraction", recipe.lr_fraction != 0 or recipe.sr_weighting != "selective", "above 0 for selective SR"),
            ("sr-weight", 0 <= self.sr_weight <= 1, "from 0 to 1"),
            ("ssim-lambda", 0 <= (self.ssim_lambda or 0) <= 1, "from 0 to 1"),
            ("uniform-weight", 0 <= self.uniform_weight <= 1, "from 0 to 1"),
            ("weight-floor", 0 <= (self.weight_floor or 0) <= 1, "from 0 to 1"),
            ("ratio-softness", self.ratio_softness > 0, "positive"),
            ("refine-every", self.refine_every > 0, "positive"),
            ("reset-alpha-every", (self.reset_alpha_every or 0) >= 0, "0 or more"),
            ("photo-blur", 0 <= (self.photo_blur or 0) <= 8, "from 0 to 8"),
            ("coarse-steps", (self.coarse_steps or 0) >= 0, "0 or more"),
            ("max-gaussians", self.max_gaussians is None or self.max_gaussians >= 4, "at least 4"),
        ]
        require_options("--pipeline.model", rules)


@dataclass
class SplatsurePipelineConfig(SplatPipelineConfig):
    _target: type = field(default_factory=lambda: SplatsurePipeline)
    datamanager: SplatsureDataManagerConfig = field(default_factory=SplatsureDataManagerConfig)
    model: SplatsureModelConfig = field(default_factory=SplatsureModelConfig)
    upsampler: UpsamplerConfig = field(default_factory=UpsamplerConfig)
    fused_step: bool = True
    """Update the Gaussians inside the renderer's backward pass, where the other options allow it."""
    cuda_graph: bool = True
    """On a GPU, record the fused step and replay it, where the other options and the photos allow it."""

    def length_follows_capture(self) -> bool:
        return self.model.full_recipe().suits_capture

    def scenes_trained(self) -> int:
        return self.model.full_recipe().scenes_trained

    def resolve(self, device: torch.device, world_size: int) -> None:
        self.model.fill_from_recipe()
        super().resolve(device, world_size)
        if world_size > 1:
            raise UserError("splatsure trains on one device: leave --machine.num-devices and num-machines at 1.")
        scale, side = self.datamanager.scale, self.datamanager.max_target_side
        require_options(
            "--pipeline.datamanager",
            [("scale", scale is None or 1 <= scale <= 8, "1 to 8"), ("max-target-side", side >= 8, "at least 8")],
        )
        if self.model.start not in (None, FROM_POINTS, FROM_ROSPLAT):
            self.model.start = str(Path(self.model.start).expanduser().absolute())
        recipe = self.model.full_recipe()
        self.upsampler = self.upsampler.resolved(device, recipe.takes_turbo)
        if self.upsampler.selective is None:
            self.upsampler.selective = recipe.skips_tiles and recipe.sr_weighting == "selective"

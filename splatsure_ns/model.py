"""The SplatSuRe model: the Gaussians, the frozen LR scene with its scores, and one training render."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.model_components.lib_bilagrid import BilateralGrid, total_variation_loss
from torch import Tensor, nn

from splat_core.capture.placement import seen_depth
from splat_core.drawing.exposure import FreeExposure
from splat_core.drawing.shown import ShownScene
from splat_core.drawing.smoothing import PIXEL_FILTER, pixel_sizes, smoothed
from splat_core.drawing.trained import as_trained, probes_of, trained_range_of
from splat_core.gaussians import Gaussians
from splat_core.host.model import SplatModel, cropped, stored_form
from splat_core.render import RenderOptions, render
from splat_core.render.records import MAX_SH_DEGREE
from splat_core.view import View
from splatsure_ns.photos.photo_model import PhotoIndex, PhotoModel, row_of
from splatsure_ns.selective.fidelity import Fidelity, fidelity
from splatsure_ns.training.densification import Densifier

if TYPE_CHECKING:
    from splatsure_ns.config import SplatsureModelConfig


class ScoredScene(nn.Module):
    """The LR Gaussians as they were scored. Resuming and the viewer make the weight maps from these again."""

    def __init__(self) -> None:
        super().__init__()
        none = Gaussians(*(torch.empty(0, *shape) for shape in [(3,), (4,), (3,), (), (3,)]))
        self.store(none, Fidelity(torch.empty(0), torch.empty(0, dtype=torch.int32)))

    def store(self, gaussians: Gaussians, scores: Fidelity) -> None:
        for name, value in (vars(gaussians) | vars(scores)).items():
            if name != "colors":
                self.register_buffer(name, value.detach().clone())

    def load(self) -> tuple[Gaussians, Fidelity]:
        """The Gaussians are coloured by their scores."""
        scores = Fidelity(*(self.get_buffer(field.name) for field in fields(Fidelity)))
        means, quats, scales, opacities = (self.get_buffer(field.name) for field in fields(Gaussians)[:4])
        return Gaussians(means, quats, scales, opacities, scores.scores[:, None].expand(-1, 3)), scores


class SplatsureModel(SplatModel):
    config: SplatsureModelConfig
    stage_boundary: Tensor
    smoothing_variances: Tensor
    weight_floor: Tensor
    """One value once selective weight maps exist, and none before."""
    trained_range: Tensor
    """As `TrainedScene` takes it."""
    landmarks: Tensor
    """A few centres as training began, so that a resumed run judges distances as the unbroken one did."""

    def populate_modules(self) -> None:
        self.config.fill_from_recipe()
        super().populate_modules()
        self.recipe = self.config.full_recipe()
        self.densifier, self.scored = Densifier(), ScoredScene()
        self.photos, self.free_exposure = PhotoModel(), FreeExposure()
        self.register_buffer("trained_range", torch.empty(0))
        self.register_buffer("landmarks", torch.empty(0, 3))
        self.register_buffer("stage_boundary", torch.tensor(-1))
        self.register_buffer("smoothing_variances", torch.empty(0, 1))
        self.register_buffer("weight_floor", torch.empty(0))
        if self.config.use_bilateral_grid:
            self.bil_grids = BilateralGrid(self.num_train_data, *self.config.grid_shape)

    def start_from(self, gaussians: Gaussians, views: Sequence[View]) -> None:
        missing = self.features_rest.shape[1] + 1 - gaussians.colors.shape[1]  # Less than 0 cuts harmonics off.
        self.set_scene(replace(gaussians, colors=nn.functional.pad(gaussians.colors, (0, 0, 0, missing))))
        self.densifier.reset(self.means)
        self.update_smoothing(views)

    def note_landmarks(self) -> None:
        if not len(self.landmarks):
            self.landmarks = probes_of(self.means).clone()

    def depth_from(self, views: Sequence[View]) -> float:
        return seen_depth(views, self.landmarks) or 1.0

    def prepare_drawing(self, views: Sequence[View], hr_scale: int | None) -> None:
        """Notes what a free camera needs to know of the training ones. `hr_scale` is None in the LR stage."""
        self.free_exposure.fit(views, self.photos.exposures, self.depth_from(views))
        if hr_scale and self.recipe.suits_capture:
            self.trained_range = trained_range_of(self.means, views, hr_scale)

    def shown(self, gaussians: Gaussians) -> ShownScene:
        return as_trained(super().shown(gaussians), self.trained_range, self.free_exposure)

    def update_smoothing(self, views: Sequence[View]) -> None:
        """Whenever the Gaussians have changed in number."""
        if self.recipe.smoothing:
            self.smoothing_variances = self.recipe.smoothing * pixel_sizes(self.means, views)[:, None] ** 2

    def scene(self, sh_degree: int = MAX_SH_DEGREE) -> Gaussians:
        gaussians = super().scene(sh_degree)
        return smoothed(gaussians, self.smoothing_variances) if len(self.smoothing_variances) else gaussians

    # ns-export reads these two, so the PLY file has the 3D filter baked in.
    @property
    def scales(self) -> Float[Tensor, "n 3"]:
        return stored_form(self.scene(0))["scales"]

    @property
    def opacities(self) -> Float[Tensor, "n 1"]:
        return stored_form(self.scene(0))["opacities"]

    def lr_render_options(self) -> RenderOptions:
        return PIXEL_FILTER if self.recipe.lr_pixel_filter else super().render_options()

    def render_options(self) -> RenderOptions:
        return PIXEL_FILTER if self.recipe.smoothing else super().render_options()

    def posed(self, view: View, index: PhotoIndex) -> View:
        """A training view after the camera optimizer's correction."""
        if self.config.camera_optimizer.mode == "off":
            return view
        return view.corrected(self.camera_optimizer(row_of(index))[0])

    def through_grid(
        self, image: Float[Tensor, "height width 3"], index: PhotoIndex
    ) -> Float[Tensor, "height width 3"]:
        """A render after one training photo's bilateral grid, if there is one."""
        if not self.config.use_bilateral_grid:
            return image
        return self._apply_bilateral_grid(image.clamp(0, 1)[None], int(index), *image.shape[:2])[0]

    def regularizers(self, log_scales: Float[Tensor, "n 3"] | None) -> dict[str, Tensor]:
        """Splatfacto's optional ones. Given scales, also that on their ratio."""
        losses: dict[str, Tensor] = {}
        self.camera_optimizer.get_loss_dict(losses)
        if self.config.use_bilateral_grid:
            losses["tv_loss"] = 10 * total_variation_loss(self.bil_grids.grids)
        if log_scales is not None:
            smallest, largest = log_scales.amin(1), log_scales.amax(1)
            losses["scale_reg"] = 0.1 * ((largest - smallest).exp() - self.config.max_gauss_ratio).relu().mean()
        return losses

    @torch.no_grad()
    def score(self, views: Sequence[View]) -> None:
        scene, config = self.scene(0), self.config
        self.scored.store(
            scene, fidelity(scene, views, config.ratio_threshold, config.ratio_softness, self.lr_render_options())
        )

    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> Any:
        """Also the scores and the SR weight, once they exist. A free camera is nobody's closest view."""
        outputs = super().get_outputs_for_camera(camera, obb_box)
        frozen, floor = self.scored.load()[0], self.weight_floor
        if not len(frozen):
            return outputs
        view, options = self.view_of(camera), self.lr_render_options()

        def fidelity_map() -> Float[Tensor, "height width 1"]:
            return render(cropped(frozen, obb_box), view, options).color[..., :1]

        outputs["fidelity"] = fidelity_map
        if len(floor):
            outputs["sr_weight"] = lambda: floor + (1 - floor) * (1 - fidelity_map()).clamp(0, 1)
        return outputs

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

from splat_core.capture.points import Points, seed_gaussians
from splat_core.gaussians import Gaussians
from splat_core.host.model import SplatModel, cropped, stored_form
from splat_core.render import RenderOptions, render
from splat_core.render.records import MAX_SH_DEGREE
from splat_core.view import View
from splatsure_ns.selective.fidelity import Fidelity, fidelity
from splatsure_ns.training.densification import Densifier
from splatsure_ns.training.smoothing import pixel_sizes, smoothed

if TYPE_CHECKING:
    from splatsure_ns.config import SplatsureModelConfig

_PIXEL_FILTER = RenderOptions(antialiased=True, dilation=0.1)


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

    def populate_modules(self) -> None:
        super().populate_modules()
        self.recipe = self.config.full_recipe()
        self.densifier, self.scored = Densifier(), ScoredScene()
        self.register_buffer("stage_boundary", torch.tensor(-1))
        self.register_buffer("smoothing_variances", torch.empty(0, 1))
        self.register_buffer("weight_floor", torch.empty(0))
        if self.config.use_bilateral_grid:
            self.bil_grids = BilateralGrid(self.num_train_data, *self.config.grid_shape)

    def plant_seeds(self, points: Points | None) -> None:
        if points is None:
            positions = (torch.rand(self.config.num_random, 3) - 0.5) * self.config.random_scale
            points = positions, torch.randint(256, positions.shape, dtype=torch.uint8)
        if len(points[0]) > (budget := self.config.max_gaussians or len(points[0])):
            chosen = torch.randperm(len(points[0]))[:budget]
            points = points[0][chosen], points[1][chosen]
        self.set_scene(seed_gaussians(points, self.config.sh_degree))
        self.densifier.reset(self.means)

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
        return _PIXEL_FILTER if self.recipe.lr_pixel_filter else super().render_options()

    def render_options(self) -> RenderOptions:
        return _PIXEL_FILTER if self.config.recipe == "mip-splatting" else super().render_options()

    def posed(self, view: View, index: int) -> View:
        """A training view after the camera optimizer's correction."""
        if self.config.camera_optimizer.mode == "off":
            return view
        correction = self.camera_optimizer(torch.tensor([index]))[0]
        rotation = view.world_to_camera[:3, :3] @ correction[:, :3].T
        top = torch.cat([rotation, -rotation @ (view.position + correction[:, 3])[:, None]], dim=1)
        return replace(view, world_to_camera=torch.cat([top, view.world_to_camera[3:]]))

    def exposed(self, image: Float[Tensor, "height width 3"], index: int) -> Float[Tensor, "height width 3"]:
        """A render as one training photo's camera would have processed it."""
        if not self.config.use_bilateral_grid:
            return image
        return self._apply_bilateral_grid(image.clamp(0, 1)[None], index, *image.shape[:2])[0]

    def regularizers(self) -> dict[str, Tensor]:
        """Splatfacto's optional ones."""
        losses: dict[str, Tensor] = {}
        self.camera_optimizer.get_loss_dict(losses)
        if self.config.use_bilateral_grid:
            losses["tv_loss"] = 10 * total_variation_loss(self.bil_grids.grids)
        if self.config.use_scale_regularization and self.step % 10 == 0:
            smallest, largest = self.gauss_params["scales"].amin(1), self.gauss_params["scales"].amax(1)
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

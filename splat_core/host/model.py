"""Splatfacto with our renderer. Its `gauss_params` hold the scene that the viewer, ns-render and ns-export see."""

from __future__ import annotations

import threading
from collections import UserDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.model_components import renderers
from nerfstudio.model_components.lib_bilagrid import color_correct
from nerfstudio.models.splatfacto import SplatfactoModel, SplatfactoModelConfig
from nerfstudio.utils.colors import get_color
from torch import Tensor, nn

from splat_core.capture.pixels import Pixels
from splat_core.drawing.shown import ShownScene
from splat_core.errors import UserError, exit_on_user_error
from splat_core.gaussians import SH_C0, Gaussians
from splat_core.host.options import refuse
from splat_core.render import RenderOptions
from splat_core.render.records import MAX_SH_DEGREE
from splat_core.scoring.scores import ALIGNED, can_load_lpips, image_scores
from splat_core.stored.checkpoints import FORMAT_VERSION, activated
from splat_core.stored.look import BACKGROUNDS
from splat_core.view import View


@dataclass
class SplatModelConfig(SplatfactoModelConfig):
    _target: type = field(default_factory=lambda: SplatModel)
    num_downscales: int = 0
    """Must be 0: the photos are small already."""
    lpips_metric: bool = True
    """Whether ns-eval reports LPIPS (VGG), whose weights are a 550 MB download on first use."""

    def check(self) -> None:
        refuse(self, "It chooses its own training resolution.", num_downscales=0, resolution_schedule=3000)
        if not 0 <= (self.sh_degree or 0) <= MAX_SH_DEGREE:
            raise UserError(f"--pipeline.model.sh-degree must be 0 to {MAX_SH_DEGREE}, not {self.sh_degree}.")


class LazyOutputs(UserDict):
    """A value may be a function, called when first read: the viewer lists every mode but shows one."""

    def __getitem__(self, name: str) -> Tensor:
        if callable(self.data[name]):
            with torch.no_grad():
                self.data[name] = self.data[name]()
        return self.data[name]

    def __iter__(self) -> Iterator[str]:
        """The viewer adds a depth buffer of another size, and its Split Screen would take that for a picture."""
        return (name for name in self.data if name != "gl_z_buf_depth")


def cropped(gaussians: Gaussians, box: OrientedBox | None) -> Gaussians:
    return gaussians if box is None else gaussians[box.within(gaussians.means)]


def stored_form(gaussians: Gaussians) -> dict[str, Tensor]:
    """Splatfacto's parameters. The colours must be spherical harmonics."""
    return {
        "means": gaussians.means,
        "scales": gaussians.scales.clamp_min(1e-20).log(),
        "quats": gaussians.quats,
        "features_dc": gaussians.colors[:, 0],
        "features_rest": gaussians.colors[:, 1:],
        "opacities": gaussians.opacities.logit(eps=1e-6)[:, None],
    }


class SplatModel(SplatfactoModel):
    """Starts with an empty scene. The parent's set-up and render are replaced: they call CUDA and download."""

    config: SplatModelConfig

    def populate_modules(self) -> None:
        colors = torch.empty(0, (self.config.sh_degree + 1) ** 2, 3)
        empty = Gaussians(torch.empty(0, 3), torch.empty(0, 4), torch.empty(0, 3), torch.empty(0), colors)
        self.gauss_params = nn.ParameterDict({name: nn.Parameter(value) for name, value in stored_form(empty).items()})
        self.camera_optimizer = self.config.camera_optimizer.setup(num_cameras=self.num_train_data, device="cpu")
        self.register_buffer("format_version", torch.tensor(FORMAT_VERSION))
        self.step, self.crop_box = 0, None
        name = self.config.background_color
        self.background_color = torch.tensor(BACKGROUNDS["grey"]) if name == "random" else get_color(name)

    def scene(self, sh_degree: int = MAX_SH_DEGREE) -> Gaussians:
        return activated(self.gauss_params, sh_degree)

    def stored_scene(self) -> Gaussians:
        """What is saved and scored, whatever the viewer previews."""
        return self.scene()

    def set_scene(self, gaussians: Gaussians) -> None:
        """Keeps the Parameter objects, which optimizers hold."""
        for name, value in stored_form(gaussians).items():
            parameter = self.gauss_params[name]
            parameter.grad, parameter.data = None, value.detach().to(parameter).contiguous()

    # The parent takes degree-0 colours for logits; ours are harmonics at every degree.
    @property
    def colors(self) -> Float[Tensor, "n 3"]:
        return self.features_dc * SH_C0 + 0.5

    @property
    def shs_0(self) -> Float[Tensor, "n 3"]:
        return self.features_dc

    def update_to_step(self, step: int) -> None:
        self.step = step

    def load_state_dict(self, state: Mapping[str, Tensor], **kwargs: Any) -> None:  # type: ignore[override]
        """Strict. Gaussians and buffers take their length from the checkpoint."""
        state = {**state, "format_version": torch.tensor(FORMAT_VERSION)}
        own, buffers = self.state_dict(keep_vars=True), dict(self.named_buffers())
        if differing := sorted(own.keys() ^ state.keys()):
            raise UserError(
                f"The checkpoint comes from another method or other options: it differs in {differing[:4]}."
            )
        for name, tensor in own.items():
            first_fixed = int(name.startswith("gauss_params.") or name in buffers)
            if tensor.shape[first_fixed:] != state[name].shape[first_fixed:]:
                raise UserError(
                    f"The checkpoint comes from another capture or other options: its {name} has shape "
                    f"{list(state[name].shape)}, where this run has {list(tensor.shape)}."
                )
            if tensor.shape != state[name].shape:
                tensor.data = tensor.new_empty(state[name].shape)
        nn.Module.load_state_dict(self, state)
        self._hide_broken_gaussians()

    @torch.no_grad()
    def _hide_broken_gaussians(self) -> None:
        """One NaN position would make ns-export drop every Gaussian."""
        parameters = self.gauss_params.values()
        broken = torch.stack([~p.flatten(1).isfinite().all(1) for p in parameters]).any(0)
        for name, parameter in self.gauss_params.items():
            parameter[broken] = -20.0 if name == "opacities" else 1.0

    def training_background(self) -> Float[Tensor, "3"]:
        if self.config.background_color == "random":
            return torch.rand(3, device=self.device)
        return torch.full((3,), float(self.config.background_color == "white"), device=self.device)

    def shown_background(self) -> Float[Tensor, "3"]:
        """A crop's own colour, the viewer's if training used random ones, or else the training background."""
        if renderers.BACKGROUND_COLOR_OVERRIDE is not None:
            return renderers.BACKGROUND_COLOR_OVERRIDE.to(self.device)
        if self.config.background_color == "random":
            return self.background_color.to(self.device)
        return self.training_background()

    def render_options(self) -> RenderOptions:
        return RenderOptions(antialiased=self.config.rasterize_mode == "antialiased")

    def shown(self, gaussians: Gaussians) -> ShownScene:
        return ShownScene(gaussians, self.render_options(), self.shown_background())

    def draw(self, gaussians: Gaussians, view: View) -> LazyOutputs:
        """The outputs that the host's commands expect, each [height, width, channels]. No side effects."""
        scene = self.shown(gaussians)
        picture = scene.draw(view)
        return LazyOutputs(
            rgb=picture.rgb,
            depth=lambda: torch.where(picture.alpha > 0, picture.depth, picture.depth.max()),
            accumulation=picture.alpha,
            background=scene.background.expand(view.height, view.width, 3),
        )

    def view_of(self, camera: Cameras) -> View:
        if not isinstance(camera, Cameras):
            raise UserError("Gaussian splats draw whole cameras, not rays, so --render-nearest-camera cannot work.")
        # An error would end one of the viewer's threads in silence, so its previews come in perspective instead.
        model = CameraType(camera.camera_type.item())
        in_viewer = threading.current_thread() is not threading.main_thread()
        if model != CameraType.PERSPECTIVE and not in_viewer:
            raise UserError(f"Only perspective cameras can be rendered, not {model.name}.")
        # Not the matrix method: a dataset's cameras centre that one for `ns-render interpolate`.
        pose, intrinsics = camera.camera_to_worlds.reshape(3, 4), Cameras.get_intrinsics_matrices(camera).reshape(3, 3)
        return View.from_opengl(pose, intrinsics, int(camera.width), int(camera.height)).to(self.device)

    def get_outputs(self, camera: Any) -> Any:
        """Draws exactly the camera that it is given. Training does not come through here."""
        return self.get_outputs_for_camera(camera, self.crop_box)

    @exit_on_user_error()
    @torch.no_grad()
    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> Any:
        return self.draw(cropped(self.scene(), obb_box), self.view_of(camera))

    def get_rgba_image(
        self, outputs: Mapping[str, Tensor], output_name: str = "rgb"
    ) -> Float[Tensor, "height width 4"]:
        alpha = outputs["accumulation"]
        color = (outputs[output_name] - (1 - alpha) * outputs["background"]) / alpha.clamp_min(1e-6)
        return torch.cat([color, alpha], dim=-1).clamp(0, 1)

    def get_image_metrics_and_images(
        self, outputs: Mapping[str, Tensor], batch: Mapping[str, Any]
    ) -> tuple[dict[str, float], dict[str, Tensor]]:
        """LPIPS is left out while training, which it would slow."""
        pixels: Pixels = batch["pixels"]
        image, truth = outputs["rgb"], pixels.over(self.shown_background())
        facts = {"width": float(truth.shape[1]), "height": float(truth.shape[0]), "gaussians": float(self.num_points)}
        images = {"": image}
        if self.config.color_corrected_metrics:
            images["cc_"] = color_correct(image, truth)
        if "aligned" in outputs:
            images[ALIGNED] = outputs["aligned"]
        scores = image_scores(images, truth, pixels.mask, with_lpips=not self.training and self._has_lpips())
        return facts | scores, {"img": torch.cat([truth, image], dim=1)}

    def _has_lpips(self) -> bool:
        self.config.lpips_metric = self.config.lpips_metric and can_load_lpips(self.device)
        return self.config.lpips_metric

    def get_training_callbacks(self, training_callback_attributes: Any) -> list[Any]:
        return []

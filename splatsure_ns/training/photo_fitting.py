"""A run's model of its camera: what is set up before the first step, and what each step does with it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float
from torch import Tensor

from splat_core.capture.pixels import Pixels
from splat_core.images.resampling import resize, size_of
from splat_core.render import render
from splatsure_ns.photos.estimation import estimate_flaws
from splatsure_ns.photos.flaws import CLEAN, Flaws
from splatsure_ns.photos.photo_model import PhotoIndex
from splatsure_ns.photos.poses import FrameAnchor
from splatsure_ns.selective.loss import Image, masked_loss

if TYPE_CHECKING:
    from splatsure_ns.datamanager import SplatsureDataManager
    from splatsure_ns.model import SplatsureModel

_MEASURED_PHOTOS = 24
_POSE_RATE = 500  # At the host's rate of 1e-4, a visit then moves a camera by a twentieth of a pixel.


def flaws_of(model: SplatsureModel, data: SplatsureDataManager) -> Flaws:
    stated, frames = model.config.photo_blur, data.capture.train
    if not model.recipe.fit_blur:
        return Flaws(stated) if stated else CLEAN
    indices = range(0, len(frames), -(-len(frames) // _MEASURED_PHOTOS))
    flaws = estimate_flaws([(frames[index].path, data.train_pixels(index)) for index in indices])
    if stated is not None:
        return replace(flaws, blur=stated)
    print(f"The photos' blur measures {flaws.blur:g} px.")
    return flaws


class PhotoFitting:
    def __init__(self, model: SplatsureModel, data: SplatsureDataManager, flaws: Flaws) -> None:
        """The model must hold a scene. What a checkpoint has fitted already is kept."""
        self._model, self._flaws, views = model, flaws, data.train_views
        self._anchor, self.pose_rate_factor = None, 1.0
        if model.recipe.refines_poses and model.config.camera_optimizer.mode != "off":
            self._anchor = FrameAnchor(views, model.depth_from(views))
            # Adam moves a value that only one step in n pulls on by √n times its rate.
            self.pose_rate_factor = _POSE_RATE / (views[0].intrinsics[0, 0].item() * len(views) ** 0.5)
        # On sharp photos, a blur of their own would only excuse the scene's errors.
        if model.recipe.fit_blur and flaws.blur and not len(model.photos.blurs):
            model.photos.blurs = model.means.new_zeros(len(views), 3)
        if model.recipe.fit_exposure and not len(model.photos.exposures):
            try:
                self._first_exposures(data)
            except RuntimeError:  # If memory ran out, the next try must not take them for fitted.
                model.photos.exposures = model.photos.exposures[:0]
                raise

    @torch.no_grad()
    def _first_exposures(self, data: SplatsureDataManager) -> None:
        model, scene = self._model, self._model.scene()
        model.photos.exposures = model.means.new_zeros(len(data.train_views), 2, 3)
        for index, view in enumerate(data.train_views):
            rendering = render(scene, view, model.lr_render_options())
            seen = rendering.color / rendering.alpha.clamp_min(1e-3)
            photo = data.train_pixels(index)
            covered = (rendering.alpha[..., 0] > 0.5) & photo.solid()
            model.photos.fit_exposure(index, seen, replace(photo, mask=covered), blend=1.0)

    def loss(
        self, image: Image, photo: Pixels, index: PhotoIndex, background: Float[Tensor, "3"], is_shrunk: bool = False
    ) -> Float[Tensor, ""]:
        """Of a render at any size, as this photo's camera would have recorded it. Also refits that camera.

        Little of its blur is left in a photo that `is_shrunk`.
        """
        model, photos = self._model, self._model.photos
        small = resize(image, size_of(photo.rgb), model.recipe.shrink_filter)
        seen = small if is_shrunk else self._flaws.blurred(small.permute(2, 0, 1), photos.blur(index)).permute(1, 2, 0)
        target = photos.neutral(photo, index, background)
        photos.fit_exposure(index, seen, photo)
        if not is_shrunk:
            photos.fit_blur(index, seen, target, photo, self._flaws.blur)
        return masked_loss(seen, target, photo.mask, model.config.ssim_lambda or 0.0)

    def hold_frame(self) -> None:
        """After each step."""
        if self._anchor:
            self._anchor.hold(self._model.camera_optimizer.pose_adjustment)

"""Undoing a fine-tuning that did harm. Strong weights and few steps on one capture can go either way."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

from rosplat_ns.data.scene import ScenePhotos
from splat_core.errors import UserError
from splat_core.photometric.metrics import psnr
from splat_core.render import render

if TYPE_CHECKING:
    from rosplat_ns.model import RoSplatModel

MOST_CHECK_VIEWS = 4
NEAREST_VIEWS = 4


class Safeguard:
    """Sets a few training photos aside, to compare the first weights with the last. Held-out photos play no part."""

    def __init__(self, model: RoSplatModel, scene: ScenePhotos, views: int, resumed: bool) -> None:
        self.model, self.scene, self.views = model, scene, views
        total = len(scene.frames)
        count = min(MOST_CHECK_VIEWS, max(1, total // 6))
        self.checked = [(2 * place + 1) * total // (2 * count) for place in range(count)]
        self.trained = [index for index in range(total) if index not in self.checked]
        current = self._weights()
        if resumed:  # Its weights may have come to harm already.
            model.return_to_start()
        self._first_weights, self._first_scores = self._weights(), self._scores()
        model.backbone.load_state_dict(current)

    def _weights(self) -> dict[str, torch.Tensor]:
        return {name: value.to("cpu", copy=True) for name, value in self.model.backbone.state_dict().items()}

    def keep_the_better(self) -> None:
        first, last = self._first_scores, self._scores()
        helped = bool((last >= first).all())
        if not helped:
            self.model.backbone.load_state_dict(self._first_weights)
        print(
            f"On the photos set aside, training took PSNR from {first[0]:.2f} to {last[0]:.2f} for the "
            f"whole scene, and from {first[1]:.2f} to {last[1]:.2f} for nearby views. "
            f"Keeping the {'trained' if helped else 'starting'} weights."
        )

    def _scores(self) -> torch.Tensor:
        """Mean PSNR of one prediction of the whole scene, and of predictions from each photo's nearest views."""
        model, scene, rows = self.model, self.scene, []
        background = model.shown_background()
        whole = model.predict(scene.covering(self.views, self.trained))
        for index in self.checked:
            view, truth = scene.views[index].to(model.device), scene.pixels(index).to(model.device)
            try:
                nearby = model.predict(scene.nearest(scene.views[index], NEAREST_VIEWS, self.trained))
            except UserError:  # Its neighbours give no depth, with either set of weights.
                nearby = whole
            images = (render(gaussians, view).over(background).clamp(0, 1) for gaussians in (whole, nearby))
            rows.append(torch.stack([psnr(image, truth.over(background), truth.mask) for image in images]))
        return torch.stack(rows).nanmean(0)

"""Opening the viewer on the scene. The host's first camera looks at the middle of the camera positions instead."""

from typing import Any

import torch
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO
from nerfstudio.viewer.viewer_elements import ViewerControl

from splat_core.gaussians import Gaussians
from splat_core.host.capture import Capture
from splat_core.render import render


class OpenAtFirstPhoto(ViewerControl):
    def __init__(self, capture: Capture) -> None:
        super().__init__()
        self._capture = capture

    def _setup(self, viewer: Any) -> None:
        super()._setup(viewer)
        # The viewer cancels a frame by raising at any line, which must not land in the renderer's first imports.
        dot = Gaussians(torch.ones(1, 3), torch.ones(1, 4), torch.ones(1, 3), torch.ones(1), torch.ones(1, 3))
        device = viewer.get_model().device
        render(dot.map(lambda part: part.to(device)), self._capture.train[0].view().resized(8, 8).to(device))
        view, points = self._capture.train[0].view(), self._capture.points
        # The camera orbits the point that it looks at, so that should lie at the scene's depth.
        depth = 1.0 if points is None else view.project(points[0])[1].abs().median().item()
        forward = view.world_to_camera[2, :3]
        position = view.position + 0.03 * forward  # Just past the photo's own thumbnail.

        @viewer.viser_server.on_client_connect
        def _(client: Any) -> None:
            with client.atomic():
                client.camera.position = position.numpy() * VISER_NERFSTUDIO_SCALE_RATIO
                client.camera.look_at = (position + depth * forward).numpy() * VISER_NERFSTUDIO_SCALE_RATIO

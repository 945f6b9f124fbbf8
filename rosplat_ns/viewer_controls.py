"""The viewer's controls for the number of input views and for normalization."""

import threading
from collections.abc import Callable
from typing import Any, get_args, get_type_hints

from nerfstudio.viewer.viewer_elements import ViewerDropdown, ViewerSlider
from torch import nn

from rosplat_ns.options import NormalizationConfig
from splat_core.errors import UserError


class _SliderWithStatus(ViewerSlider):
    """With a line of text under it."""

    _status: Any = None

    def install(self, viser_server: Any) -> None:
        super().install(viser_server)
        self._status = viser_server.gui.add_markdown("")

    def say(self, text: str) -> None:
        if self._status is not None:
            self._status.content = text


class PredictionControls(nn.Module):
    """A module, since the viewer looks for its elements in those only."""

    def __init__(self, views: int, most_views: int, mode: str, show: Callable[[int, str], None]) -> None:
        super().__init__()
        self.initial = (min(views, most_views), mode)
        self._show, self._shown, self._lock = show, self.initial, threading.RLock()
        hint = "Predicts the scene again, for this viewer only: the saved scene does not change."
        modes = list(get_args(get_type_hints(NormalizationConfig)["mode"]))
        self.views = _SliderWithStatus(
            "Input views", self.initial[0], 2, most_views, 1, cb_hook=self._changed, hint=hint
        )
        self.mode = ViewerDropdown("Normalization", mode, modes, cb_hook=self._changed, hint=hint)

    def show_again(self) -> None:
        """After the weights have changed."""
        self._shown = self.initial
        self._changed(None)

    def _changed(self, _: Any) -> None:
        # Dragging the slider calls this from many threads. Each takes the newest values, so most have nothing to do.
        with self._lock:
            typed = self.views.value  # The box beside the slider takes any number.
            choice = (min(max(round(typed), self.views.min), self.views.max), self.mode.value)
            if choice != self._shown:
                self.views.say(f"Predicting from {choice[0]} views…")
                try:
                    self._show(*choice)
                except UserError as error:
                    print(f"The viewer keeps its scene. {error}")
                    self.views.say(f"Still showing {self._shown[0]} views; the terminal says why.")
                else:
                    self._shown = choice
                    self.views.say(f"Showing {choice[0]} views.")
            if self.views.value == typed != choice[0]:
                self.views.value = choice[0]

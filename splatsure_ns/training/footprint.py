"""How much of a GPU's memory a run takes, and the largest run that a card holds."""

import bisect
from dataclasses import dataclass, replace

from splat_core.render.capacity import SORTED_AT_ONCE

USABLE_SHARE = 0.8
"""Of the free memory. The rest is for fragments, libraries' workspaces, the viewer and other programs."""

# In bytes. A test holds them to real allocations.
_KEPT_PER_GAUSSIAN = 64  # Densification's statistics, and the scored copy.
_CHOOSING_PER_GAUSSIAN, _WORK_PER_GAUSSIAN = 90, 260
_UNFUSED_COPIES = 3  # Of the parameters: activated, and the gradients of both.
_PER_TARGET_PIXEL, _PER_PHOTO_PIXEL = 165, 110
_PER_ENTRY, _PER_UNSORTED_ENTRY, _PER_SORTING_ENTRY = 4, 12, 32
_WAITING_PER_TARGET_PIXEL = 12  # The target, and a graph's copy of it.
# The scene decides how many entries the tiles' lists have. A walk round a building needs up to 8 a pixel.
_ENTRIES_PER_GAUSSIAN, _ENTRIES_PER_PIXEL = 4, 12


@dataclass(frozen=True)
class Footprint:
    gaussians: int
    sh_degree: int
    photo_pixels: int
    """Of the largest photo."""
    scale: int
    fused: bool = True
    cached_bytes: int = 0
    """Of photos."""

    @property
    def entries(self) -> int:
        return _ENTRIES_PER_GAUSSIAN * self.gaussians + _ENTRIES_PER_PIXEL * self._target_pixels

    @property
    def peak_bytes(self) -> int:
        """A step's working memory is free while densification builds the next scene beside the last."""
        parameters = 4 * (11 + 3 * (self.sh_degree + 1) ** 2)
        with_adam = 3 * parameters
        work = _WORK_PER_GAUSSIAN + (0 if self.fused else _UNFUSED_COPIES * parameters)
        sorting = _PER_UNSORTED_ENTRY * self.entries + _PER_SORTING_ENTRY * min(self.entries, SORTED_AT_ONCE)
        listing = sorting + _WAITING_PER_TARGET_PIXEL * self._target_pixels
        images = _PER_TARGET_PIXEL * self._target_pixels + _PER_PHOTO_PIXEL * self.photo_pixels
        step = work * self.gaussians + max(listing, images + _PER_ENTRY * self.entries)
        growth = (with_adam + _CHOOSING_PER_GAUSSIAN) * self.gaussians
        return self.cached_bytes + (with_adam + _KEPT_PER_GAUSSIAN) * self.gaussians + max(step, growth)

    @property
    def _target_pixels(self) -> int:
        return self.photo_pixels * self.scale**2

    def within(self, allowed_bytes: float, keeps_scale: bool = False) -> "Footprint":
        """Pixels are of no use without Gaussians to draw them, so the scale falls until they take half at most."""
        fitted = self
        while fitted.peak_bytes > allowed_bytes and fitted.scale > 1 and not keeps_scale:
            if replace(fitted, gaussians=0).peak_bytes <= allowed_bytes / 2:
                break
            fitted = replace(fitted, scale=fitted.scale - 1)
        counts = range(1, self.gaussians + 1)
        fitting = bisect.bisect(counts, allowed_bytes, key=lambda count: replace(fitted, gaussians=count).peak_bytes)
        return replace(fitted, gaussians=fitting)

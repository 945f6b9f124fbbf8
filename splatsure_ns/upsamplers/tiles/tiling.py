"""How a part of a photo is cut into tiles that a network can take. All lengths are in photo pixels."""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

from splat_core.errors import UserError
from splatsure_ns.upsamplers.config import OPTION, UpsamplerConfig

# Tiles start on the grid of attention windows (SwinIR, DITN), so that these see what they see in the whole photo.
ALIGNMENT = 8


def align(length: int) -> int:
    return -(-length // ALIGNMENT) * ALIGNMENT


class Span(NamedTuple):
    """A tile along one axis: the network sees `window` to make `core`."""

    core: range
    window: range


class Tile(NamedTuple):
    rows: Span
    columns: Span

    def window(self, scale: int = 1) -> tuple[slice, ...]:
        return tuple(slice(span.window.start * scale, span.window.stop * scale) for span in (self.rows, self.columns))

    @property
    def network_pixels(self) -> int:
        return align(len(self.rows.window)) * align(len(self.columns.window))


@dataclass(frozen=True)
class Tiling:
    largest: int
    context: int
    smallest: int = 0
    """Diffusion models need windows of the size that they were trained at."""

    @staticmethod
    def configured(config: UpsamplerConfig, largest: int, context: int, smallest: int = 0) -> "Tiling":
        """An upsampler's own sizes, overridden by the user's."""
        context = align(context if config.tile_context is None else config.tile_context)
        least = Tiling(largest, context, smallest)._least
        if config.tile_size is None:
            return Tiling(max(largest, least, 4 * context), context, smallest)
        if config.tile_size < least:
            raise UserError(f"{OPTION}.tile-size must be at least {least} with this upsampler and context.")
        return Tiling(config.tile_size, context, smallest)

    @property
    def _least(self) -> int:
        return max(2 * self.context + ALIGNMENT, self.smallest)

    def smaller(self) -> "Tiling | None":
        """The next size down. A diffusion model's own tiles overlap by half."""
        largest = max(self._least, self.largest - (self.smallest or self.largest) // 2)
        return replace(self, largest=largest) if largest < self.largest else None

    def spans(self, part: range, length: int) -> list[Span]:
        """The fewest even pieces of `part` whose windows fit, on an axis of `length`."""
        count = 1
        while True:
            step = align(-(-len(part) // count))
            cores = [part[start : start + step] for start in range(0, len(part), step)]
            spans = [Span(core, self._window(core, length)) for core in cores]
            if all(len(span.window) <= self.largest for span in spans):
                return spans
            count += 1

    def tiles(self, rows: range, columns: range, height: int, width: int) -> list[Tile]:
        return [Tile(*pair) for pair in itertools.product(self.spans(rows, height), self.spans(columns, width))]

    def _window(self, core: range, length: int) -> range:
        start, stop = max(core.start - self.context, 0), min(core.stop + self.context, length)
        size = min(self.smallest, length)
        if stop - start >= size:
            return range(start, stop)
        start = min(max((start + stop - size) // 2, 0), length - size)
        return range(start, start + size)

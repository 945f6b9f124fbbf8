"""Finding the black bars around a video's picture."""

import numpy as np
from jaxtyping import Float

_BLACK, _LIT = 6, 16  # Levels of 255.
_EDGE_LINES = 3  # Scaling and compression smear a bar's edge over this many.
_DIMMED = 0.8


def picture_within(mean_grey: Float[np.ndarray, "height width"]) -> tuple[slice, slice]:
    """The rows and columns that are no bar, from the mean of all frames."""
    # Each pair of bars is judged by what lies between the other pair, and that may be under half of the frame.
    ever_lit = mean_grey > _BLACK
    if not ever_lit.any():
        return slice(None), slice(None)
    rows, columns = (lit > lit.max() / 2 for lit in (ever_lit.sum(1), ever_lit.sum(0)))
    return _between_bars(mean_grey[:, columns]), _between_bars(mean_grey[rows].T)


def _between_bars(lines: Float[np.ndarray, "lines length"]) -> slice:
    levels = np.median(lines, axis=1)  # A logo or a subtitle in a bar leaves this black.
    return slice(_bar_width(levels), len(levels) - _bar_width(levels[::-1]))


def _bar_width(levels: Float[np.ndarray, " lines"]) -> int:
    """A bar ends abruptly. The dark around a lit subject fades in, and cutting it would shift the lens's centre."""
    black = int(np.argmax(levels > _BLACK))
    edge = levels[black : black + _EDGE_LINES + 1]
    inside = np.median(levels[black : black + 8 * _EDGE_LINES])
    if not black or edge[-1] < max(_LIT, inside / 2):
        return 0
    return black + int(np.argmax(edge >= _DIMMED * edge[-1]))

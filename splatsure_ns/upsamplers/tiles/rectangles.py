"""The most profitable set of rectangles on a grid, among those that straight cuts can separate."""

import numba
import numpy as np
from jaxtyping import Float, Int

_SKIP, _TAKE = 0, 127  # Any other choice is a cut: +k above row k, -k left of column k.


def best_rectangles(
    gain: Float[np.ndarray, "rows columns"],
    row_cost: Float[np.ndarray, "rows+1 rows+1"],
    column_cost: Float[np.ndarray, "columns+1 columns+1"],
) -> list[tuple[slice, slice]]:
    """Maximize the gain covered, less row_cost[top, bottom] * column_cost[left, right] for each rectangle."""
    choices = _choose(np.pad(gain.cumsum(0).cumsum(1), ((1, 0), (1, 0))), row_cost, column_cost)
    rectangles = []
    pending = [(0, gain.shape[0], 0, gain.shape[1])]
    while pending:
        top, bottom, left, right = pending.pop()
        choice = int(choices[top, bottom, left, right])
        if choice == _TAKE:
            rectangles.append((slice(top, bottom), slice(left, right)))
        elif choice > 0:
            pending += [(choice, bottom, left, right), (top, choice, left, right)]
        elif choice < 0:
            pending += [(top, bottom, -choice, right), (top, bottom, left, -choice)]
    return rectangles


@numba.njit(cache=True)
def _choose(
    integral: Float[np.ndarray, "row_edges column_edges"],
    row_cost: Float[np.ndarray, "row_edges row_edges"],
    column_cost: Float[np.ndarray, "column_edges column_edges"],
) -> Int[np.ndarray, "row_edges row_edges column_edges column_edges"]:
    """Dynamic programming over all rectangles, in an order that puts each after its parts."""
    row_edges, column_edges = integral.shape
    profits = np.zeros((row_edges, row_edges, column_edges, column_edges))
    choices = np.zeros(profits.shape, np.int8)
    for bottom in range(1, row_edges):
        for top in range(bottom - 1, -1, -1):
            for right in range(1, column_edges):
                for left in range(right - 1, -1, -1):
                    gain = integral[bottom, right] - integral[top, right] - integral[bottom, left] + integral[top, left]
                    best, choice = gain - row_cost[top, bottom] * column_cost[left, right], _TAKE
                    if best <= 0:
                        best, choice = 0.0, _SKIP
                    for cut in range(top + 1, bottom):
                        profit = profits[top, cut, left, right] + profits[cut, bottom, left, right]
                        if profit > best:
                            best, choice = profit, cut
                    for cut in range(left + 1, right):
                        profit = profits[top, bottom, left, cut] + profits[top, bottom, cut, right]
                        if profit > best:
                            best, choice = profit, -cut
                    profits[top, bottom, left, right] = best
                    choices[top, bottom, left, right] = choice
    return choices

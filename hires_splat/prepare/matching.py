"""Matching two stills' features by one matrix product, which is several times faster than COLMAP's search on a CPU."""

import numpy as np
from jaxtyping import UInt32

from hires_splat.prepare.pairs import Descriptors

_LENGTH = 512  # Of each of COLMAP's descriptors.
_WIDEST_ANGLE = 0.7


def match_features(first: Descriptors, second: Descriptors, ratio: float) -> UInt32[np.ndarray, "matches 2"]:
    """Those that are each other's nearest, and nearer than `ratio` times the next nearest on both sides."""
    if min(len(first), len(second)) < 2:
        return np.zeros((0, 2), np.uint32)
    products = first.astype(np.float32) @ second.astype(np.float32).T
    rows, columns = np.arange(len(first)), products.argmax(1)
    best = products[rows, columns]
    is_mutual = best >= products.max(0)[columns]
    rows, columns, best = rows[is_mutual], columns[is_mutual], best[is_mutual]
    products[rows, columns] = 0
    runner_up = np.maximum(products.max(1)[rows], products.max(0)[columns])
    nearest, next_nearest = np.arccos((np.stack([best, runner_up]) / _LENGTH**2).clip(max=1))
    is_clear = (nearest < _WIDEST_ANGLE) & (nearest < ratio * next_nearest)
    return np.stack([rows, columns], axis=1)[is_clear].astype(np.uint32)

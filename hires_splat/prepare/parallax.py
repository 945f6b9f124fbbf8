"""Telling a camera that only turns from one that moves. Mapping the former invents a depth."""

import numpy as np
from jaxtyping import Float

from hires_splat.prepare.database import Database

Matches = Float[np.ndarray, "2 matches 2"]

LEAST_PARALLAX = 0.004
"""As a share of the diagonal. Compression alone moves a small frame's features by about half of this."""
_PAIRS, _MATCHES, _ENOUGH_MATCHES = 48, 150, 40
_FOCALS, _BARRELS = np.geomspace(0.3, 3, 16), np.linspace(-0.6, 0.3, 7)
_EXPLAINED = 0.75  # The share of matches that a fit answers for. The rest may be false.
_REFITS = 2


def only_turns(database: Database) -> bool:
    """Whether one lens, turned or zoomed, explains the matches of nearly all pairs."""
    stills = database.stills
    pairs = [pair for pair, count in sorted(database.overlaps().items()) if count >= _ENOUGH_MATCHES]
    pairs = [(first, second) for first, second in pairs if stills[first].lens == stills[second].lens]
    if not pairs:
        return False
    chosen = np.random.default_rng(0).permutation(pairs)[:_PAIRS].tolist()
    return parallax([database.matched_points(pair) for pair in chosen]) < LEAST_PARALLAX


def parallax(pairs: list[Matches]) -> float:
    """What is left of the movement in the pairs that have more of it, with the lens that leaves the least."""
    thinned = [matches[:, :: 1 + matches.shape[1] // _MATCHES] for matches in pairs]
    left = [np.minimum(_left_by_turning(matches), _left_by_sliding(matches)) for matches in thinned]
    return float(np.quantile(left, 0.85, axis=0).min())


def _left_by_turning(matches: Matches) -> Float[np.ndarray, "focals barrels"]:
    squares = np.square(matches).sum(2, keepdims=True)
    straightened = matches[:, None, None] / (1 + _BARRELS[:, None, None] * squares[:, None, None])
    slopes = straightened / _FOCALS[:, None, None, None]
    rays = np.concatenate([slopes, np.ones_like(slopes[..., :1])], axis=-1)
    before, after = rays / np.linalg.norm(rays, axis=-1, keepdims=True)
    kept = np.ones(before.shape[:-1], bool)
    for _ in range(1 + _REFITS):
        left, _, right = np.linalg.svd((before * kept[..., None]).swapaxes(-1, -2) @ after)
        misses = np.linalg.norm(before @ left @ right - after, axis=-1) * _FOCALS[:, None, None]
        usual = np.quantile(misses, _EXPLAINED, axis=-1)
        kept = misses <= usual[..., None]
    return usual


def _left_by_sliding(matches: Matches) -> float:
    """A zoom, or a pan that an editor made across one picture."""
    before, after = matches @ [1, 1j]
    terms, kept = np.stack([before, np.ones_like(before)], axis=1), np.ones(len(before), bool)
    for _ in range(1 + _REFITS):
        misses = np.abs(terms @ np.linalg.lstsq(terms[kept], after[kept], rcond=None)[0] - after)
        usual = np.quantile(misses, _EXPLAINED)
        kept = misses <= usual
    return float(usual)

"""Which stills to compare: a fixed number for each, by their order and by their looks."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import cv2
import numpy as np
from jaxtyping import Float, UInt8
from scipy.cluster.vq import vq

Pair = tuple[int, int]
Descriptors = UInt8[np.ndarray, "features 128"]

_STEPS = (1, 2, 3, 4, 6, 9, 14, 22)  # The far ones give a slow video some baseline.
_LOOKALIKES = 16
_PLENTY_MATCHES, _PLENTY_PAIRS = 100, 12
_WORDS, _TRAINING_FEATURES, _TRAINING_ROUNDS = 64, 20_000, 10


def likely_pairs(descriptors: Sequence[Descriptors]) -> list[Pair]:
    """Each has its lower place first. Lookalikes close loops, and bridge the jumps in a video."""
    pairs = set(pairs_apart(_STEPS, len(descriptors)))
    looks = _looks(descriptors)
    for place, likeness in enumerate(looks @ looks.T):
        others = (other for other in np.argsort(-likeness).tolist() if abs(other - place) not in (0, *_STEPS))
        pairs |= {(min(place, other), max(place, other)) for other in itertools.islice(others, _LOOKALIKES)}
    return sorted(pairs)


def pairs_apart(steps: Iterable[int], count: int) -> list[Pair]:
    """Of `count` stills, all that lie one of these steps apart in their order."""
    return [(first, first + step) for step in steps for first in range(count - step)]


def weak_pairs(overlaps: Mapping[Pair, int]) -> list[Pair]:
    """Those that have few matches, and yet are among the best that one of their stills has."""
    better: Counter[int] = Counter()
    weak = []
    for pair in sorted(overlaps, key=lambda pair: -overlaps[pair]):
        if overlaps[pair] < _PLENTY_MATCHES and min(better[place] for place in pair) < _PLENTY_PAIRS:
            weak.append(pair)
        better.update(pair)
    return sorted(weak)


def _looks(descriptors: Sequence[Descriptors]) -> Float[np.ndarray, "stills length"]:
    """A VLAD vector for each still: how its features differ from the nearest of a few typical ones."""
    words = _words(descriptors)
    residuals = np.zeros((len(descriptors), *words.shape), np.float32)
    for residual, features in zip(residuals, descriptors, strict=True):
        if len(features):
            nearest = vq(features.astype(np.float32), words)[0]
            residual[:] = np.eye(len(words), dtype=np.float32)[nearest].T @ (features - words[nearest])
    # Each word counts the same, or a repeating texture would decide alone.
    return _unit(_unit(residuals).reshape(len(descriptors), -1))


def _words(descriptors: Sequence[Descriptors]) -> Float[np.ndarray, "words 128"]:
    """Learned from these very stills, so that nothing is downloaded."""
    stride = 1 + sum(map(len, descriptors)) // _TRAINING_FEATURES
    sample = np.concatenate([each[::stride] for each in descriptors]).astype(np.float32)
    if len(sample) <= _WORDS:
        return np.zeros((1, 128), np.float32)
    cv2.setRNGSeed(0)
    return cv2.kmeans(
        sample, _WORDS, None, (cv2.TERM_CRITERIA_MAX_ITER, _TRAINING_ROUNDS, 0), 1, cv2.KMEANS_PP_CENTERS
    )[2]


def _unit(vectors: Float[np.ndarray, "*batch length"]) -> Float[np.ndarray, "*batch length"]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-9)

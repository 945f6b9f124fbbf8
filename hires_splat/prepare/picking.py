"""Choosing a video's frames: evenly spaced by how far the picture moves, and the sharpest of each stretch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from hires_splat.prepare.options import MOST_STILLS

Grey = UInt8[np.ndarray, "height width"]

# Movements are shares of the picture's longer side.
_LEAST_MOVE = 0.005  # A frame that has moved less shows nothing new.
_SAFE_MOVE = 0.1  # Up to here, several neighbours on each side still overlap.
_JUMP = 0.25  # What a move counts for when it is too large to follow.
_TRACKED_SIDE, _JUDGED_SIDE = 240, 960
_CORNERS, _FEWEST_CORNERS = 100, 5
_CELLS = 5  # Along each side.
USUAL_COUNT, _MOST_COUNT, _MOST_PER_SECOND = 150, 300, 2


@dataclass(frozen=True)
class Candidate:
    number: int
    seconds: float
    sharpness: float
    travel: float
    """How far the picture has moved since the first frame."""


class Picker:
    """Takes a video's frames in order, and remembers only the sharpest of those that show the same."""

    def __init__(self) -> None:
        self.candidates: list[Candidate] = []
        self._anchor: Grey | None = None
        self._corners = np.zeros((0, 1, 2), np.float32)

    def add(self, number: int, seconds: float, grey: Grey) -> None:
        judged = _within(grey, _JUDGED_SIDE)
        small = _within(judged, _TRACKED_SIDE)
        travel = self.candidates[-1].travel if self.candidates else 0.0
        frame = Candidate(number, seconds, sharpness(judged), travel)
        # From an anchor, not the frame before, so that noise and a trembling hand do not add up.
        if (move := self._move_to(small)) >= _LEAST_MOVE:
            corners = cv2.goodFeaturesToTrack(small, _CORNERS, 0.01, max(small.shape) / 30)
            if corners is not None and len(corners) >= _FEWEST_CORNERS:  # Else it is blank, as in a fade.
                self._anchor, self._corners = small, corners
                self.candidates.append(replace(frame, travel=travel + move))
        elif frame.sharpness > self.candidates[-1].sharpness:
            self.candidates[-1] = frame

    def _move_to(self, grey: Grey) -> float:
        """Of the parts of the picture that move more, since an orbit holds its subject still.

        Each part has one vote, or a small subject that moves, and has most of the corners, would pass for the camera.
        """
        if self._anchor is None:
            return _JUMP
        there, found, _ = cv2.calcOpticalFlowPyrLK(self._anchor, grey, self._corners, None, winSize=(15, 15))
        moves = np.where(found, np.linalg.norm(there - self._corners, axis=2) / max(grey.shape), _JUMP)[:, 0]
        cells = (self._corners[:, 0] * _CELLS // grey.shape[::-1]) @ (1, _CELLS)
        return float(np.quantile([np.median(moves[cells == cell].clip(max=_JUMP)) for cell in np.unique(cells)], 0.75))


def sharpness(grey: Grey) -> float:
    """The energy of fine detail, after a slight blur that keeps noise from passing for it."""
    return float(cv2.meanStdDev(cv2.Laplacian(cv2.GaussianBlur(grey, (3, 3), 0), cv2.CV_16S))[1].item())


def suited_count(travel: float, seconds: float, usable: int = USUAL_COUNT) -> int:
    """More than training can use only where fewer would lose their overlap."""
    most = min(max(_MOST_COUNT, _MOST_PER_SECOND * seconds), MOST_STILLS)
    return round(min(max(travel / _SAFE_MOVE, usable), most))


def picked(candidates: Sequence[Candidate], count: int) -> list[Candidate]:
    """At most `count`, in order."""
    if len(candidates) <= count:
        return list(candidates)
    travel: Float[np.ndarray, " n"] = np.array([each.travel for each in candidates])
    stretches = np.minimum((travel - travel[0]) / np.ptp(travel) * count, count - 1).astype(int)
    groups = np.split(np.arange(len(candidates)), np.flatnonzero(np.diff(stretches)) + 1)
    return [max((candidates[place] for place in group), key=lambda each: each.sharpness) for group in groups]


def _within(grey: Grey, side: int) -> Grey:
    """Shrunk by a whole factor, which is several times faster than by any other."""
    factor = -(-max(grey.shape) // side)
    return grey if factor == 1 else cv2.resize(grey, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)

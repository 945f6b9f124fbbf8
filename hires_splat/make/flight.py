"""A smooth camera path that keeps to where the photos were taken, since the scene is right from there."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree

from hires_splat.make.movies import FRAME_RATE
from splat_core.capture.viewpoints import at_blended_pose
from splat_core.view import View

Distances = Float[np.ndarray, "views views"]

_SPEED = 0.3  # In radians a second, by which the scene moves in the picture.
SECONDS = (3.0, 8.0)
_SMOOTHING_SECONDS = 0.5


def flight(views: Sequence[View], distances: Distances, lens: View) -> list[View]:
    """A view for each frame of a video, with the intrinsics of `lens`. The photos may come in any order."""
    route = longest_route(distances)
    along = np.concatenate([[0], distances[route[:-1], route[1:]].cumsum()])
    seconds = np.clip(along[-1] / _SPEED, *SECONDS)
    reach = min(along[-1], seconds * _SPEED) / 2  # Of a longer route, the middle.
    stops = along[-1] / 2 + np.linspace(-reach, reach, round(seconds * FRAME_RATE))

    poses = np.stack([views[place].world_to_camera.inverse()[:3].flatten().cpu().numpy() for place in route])
    blended = np.stack([np.interp(stops, along, column) for column in poses.T], axis=1)
    blended = gaussian_filter1d(blended, _SMOOTHING_SECONDS * FRAME_RATE, axis=0, mode="nearest")
    return [at_blended_pose(lens, torch.from_numpy(pose).view(3, 4)) for pose in blended]


def longest_route(distances: Distances) -> list[int]:
    """The longest path in the tree that links all views by the shortest hops. It never leaps across the subject."""
    tree = minimum_spanning_tree(distances + 1e-6)  # Zero would mean no link.
    start = dijkstra(tree, directed=False, indices=0).argmax()
    lengths, previous = dijkstra(tree, directed=False, indices=start, return_predecessors=True)
    route = [int(lengths.argmax())]
    while route[-1] != start:
        route.append(int(previous[route[-1]]))
    return route if route[0] < route[-1] else route[::-1]

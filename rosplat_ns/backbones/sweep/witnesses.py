"""What the other views say about each pixel's point, now that all have a depth."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from splat_core.geometry.cameras import CameraBatch, clearance, dilate, image_grid, length, reproject, sample
from splat_core.geometry.covisibility import Sightings

MOST_WITNESSES = 15
TOLERANCE = 0.02
"""The relative depth difference at which two views half agree."""
COLOR_ANGLE = 0.5
"""Views this many radians away count half for the colour."""
SLOPE_RIDGE = 0.05


@dataclass(frozen=True)
class Testimony:
    cues: Float[Tensor, "n 6 height width"]
    """Views that confirm the point, views that see through it, the mismatch of colour, the mean depth difference
    in tolerances, how much larger the others show it, and how deep it stands in the space around the cameras."""
    color_shift: Float[Tensor, "n 3 height width"]
    """From the pixel's own colour to that of a linear fit over all views, as seen from its own direction."""
    color_slopes: Float[Tensor, "n 2 3 height width"]
    """The fit's change as the unit line of sight moves along the camera's x and y."""


def choose_witnesses(found: Sightings) -> Int[Tensor, "views witnesses"]:
    worth = (found.seen / (1 + found.angle.nan_to_num() ** 2)).mean(2).fill_diagonal_(-1)
    return worth.topk(min(MOST_WITNESSES, len(worth) - 1)).indices


def statements(images: Tensor, depth: Tensor, confidence: Tensor) -> Float[Tensor, "views 6 height width"]:
    """Colour, depth, confidence, and the nearest depth close by, past which a view cannot claim to see."""
    return torch.cat([images, depth, confidence, -dilate(-depth)], dim=1)


@torch.no_grad()
def hear_witnesses(
    cameras: CameraBatch, near: Tensor, maps: Tensor, views: slice, witnesses: Int[Tensor, "n witnesses"]
) -> Testimony:
    own, others = cameras[views], cameras[witnesses]
    colors, depth = maps[views, :3], maps[views, 3]
    where, z, inside = reproject(own, depth, others)
    said = sample(maps[witnesses.flatten()], where.flatten(0, 1)).unflatten(0, witnesses.shape)
    difference = said[:, :, :3] - colors[:, None]
    their_depth, confidence, free_depth = said[:, :, 3:].unbind(2)
    z, confidence = z.where(inside, their_depth), confidence * inside
    gap = (their_depth / z - 1) / TOLERANCE
    agrees = confidence / (1 + gap.square().square())
    sees_through = confidence * ((free_depth / z - 1) / TOLERANCE - 1).clamp(0, 2) / 2
    unhidden = confidence * (gap + 2).clamp(0, 1)
    mismatch = (difference.abs().sum(2) * unhidden).sum(1) / (unhidden.sum(1) + 0.1)

    rays = (own.inverse_lenses @ image_grid(depth.shape[1], depth.shape[2], depth.device)).view_as(colors)
    baselines = (own.positions[:, None] - others.positions) @ own.rotations.mT
    sights = (rays * depth[:, None])[:, None] + baselines[..., None, None]
    turns = sights * sights.square().sum(2, keepdim=True).rsqrt() - (rays / length(rays))[:, None]
    zoom = depth[:, None] / z * (others.lenses[..., 0, 0] / own.lenses[:, None, 0, 0])[..., None, None]
    weights = 2 * agrees * zoom.clamp(max=1) / (1 + turns.square().sum(2) / COLOR_ANGLE**2)
    shift, slopes = _fit_colors(weights[:, :, None], turns[:, :, :1], turns[:, :, 1:2], difference)

    support = agrees.sum(1)
    mean_gap, mean_zoom = ((agrees * cue).sum(1) / (support + 0.5) for cue in (gap, zoom.clamp(max=3) - 1))
    cues = [support.log1p(), sees_through.sum(1).log1p(), (8 * mismatch).log1p(), 2 * mean_gap, 2 * mean_zoom]
    points = own.positions[..., None] + own.rotations.mT @ (rays * depth[:, None]).flatten(2)
    crowding = (4 * (1.5 - clearance(points, cameras.positions, near))).clamp(0, 4).view_as(depth)
    return Testimony(torch.stack([*cues, crowding], dim=1), shift, slopes)


def _fit_colors(weights: Tensor, x: Tensor, y: Tensor, colors: Tensor) -> tuple[Tensor, Tensor]:
    """Ridge regression of colour on (x, y) over axis 1, with one more sample of weight 1 at the origin."""
    weights = weights / (total := 1 + weights.sum(1, keepdim=True))
    by_x, by_y = weights * x, weights * y
    mean_x, mean_y, mean = by_x.sum(1), by_y.sum(1), (weights * colors).sum(1)
    ridge = SLOPE_RIDGE / total[:, 0]
    xx, yy = (by_x * x).sum(1) - mean_x**2 + ridge, (by_y * y).sum(1) - mean_y**2 + ridge
    xy = (by_x * y).sum(1) - mean_x * mean_y
    along_x, along_y = (by_x * colors).sum(1) - mean_x * mean, (by_y * colors).sum(1) - mean_y * mean
    determinant = xx * yy - xy**2
    slope_x, slope_y = (yy * along_x - xy * along_y) / determinant, (xx * along_y - xy * along_x) / determinant
    return mean - slope_x * mean_x - slope_y * mean_y, torch.stack([slope_x, slope_y], dim=1)

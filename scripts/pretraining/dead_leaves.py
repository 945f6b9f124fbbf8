"""Pictures of random shapes that hide each other. With sizes by a power law, they have the edges of a photo."""

import cv2
import numpy as np
from jaxtyping import Float, UInt8

_OVERSAMPLING = 3
_MOST_LEAVES, _GROUND_LEAVES = 3000, 6
_GAMMA = 2.2
_SHADING = {4: 0.15, 12: 0.04, 40: 0.02, 96: 0.015}  # The most σ of the gain, by cells across the picture.

Canvas = UInt8[np.ndarray, "side side 3"]
Picture = Float[np.ndarray, "side side 3"]
Point = Float[np.ndarray, "2"]
Random = np.random.Generator


def dead_leaves(side: int, random: Random) -> Canvas:
    canvas = _painted(side * _OVERSAMPLING, random)
    gamma = random.choice([1.0, _GAMMA])  # A lens mixes light, but most programs mix stored values.
    light = cv2.resize((canvas / np.float32(255)) ** float(gamma), (side, side), interpolation=cv2.INTER_AREA)
    picture = _softened(light, random) ** (1 / gamma)
    for cells, most in _SHADING.items():
        picture = picture * (1 + random.uniform(0, most) * _smooth_noise(side, cells, random))
    return (255 * picture.clip(0, 1)).round().astype(np.uint8)


def _painted(side: int, random: Random) -> Canvas:
    greys = random.uniform(0.1, 0.9, (random.integers(3, 12), 1))
    palette = greys + random.normal(0, random.uniform(0.02, 0.15), (len(greys), 3))
    radii = side * _radii(random)
    colors = random.choice(palette, len(radii)) + random.normal(0, random.uniform(0.01, 0.1), (len(radii), 1))
    colors = 255 * (colors + random.normal(0, random.uniform(0, 0.05), colors.shape)).clip(0, 1)
    angles = random.uniform(0, 180, len(radii))
    if random.random() < 0.5:  # As in buildings and furniture, which mostly stand upright.
        angles = random.normal(0, random.choice([5, 90])) + 90 * random.integers(2, size=len(radii))
    shapes = [_disc, _bar, _shard, _strand, _stripes]
    chosen = random.choice(len(shapes), len(radii), p=random.dirichlet([1, 1, 1, 0.7, 0.4]))
    canvas = np.full((side, side, 3), colors[0], np.uint8)
    for shape, radius, angle, color in zip(chosen, radii.tolist(), angles.tolist(), colors.tolist(), strict=True):
        shapes[shape](canvas, random.uniform(0, side, 2), radius, angle, color, random)
    return canvas


def _radii(random: Random) -> Float[np.ndarray, " leaves"]:
    """As shares of the side, with a density of r⁻³: every octave of size then covers as much."""
    least, most = np.exp(random.uniform(np.log(0.004), np.log(0.08))), 0.6
    count = min(_MOST_LEAVES, int(random.uniform(0.04, 0.25) / least**2 / np.log(most / least)))
    return np.concatenate(
        [random.uniform(0.15, 0.5, _GROUND_LEAVES), random.uniform(most**-2, least**-2, count) ** -0.5]
    )


def _disc(canvas: Canvas, centre: Point, radius: float, angle: float, color: list[float], random: Random) -> None:
    cv2.ellipse(canvas, (centre, (2 * radius, 2 * radius * random.uniform(0.3, 1)), angle), color, cv2.FILLED)


def _bar(canvas: Canvas, centre: Point, radius: float, angle: float, color: list[float], random: Random) -> None:
    corners = cv2.boxPoints((centre, (3 * radius, 2 * radius * random.uniform(0.1, 1)), angle))
    cv2.fillConvexPoly(canvas, corners.astype(np.int32), color)


def _shard(canvas: Canvas, centre: Point, radius: float, angle: float, color: list[float], random: Random) -> None:
    cv2.fillConvexPoly(canvas, random.normal(centre, radius, (3, 2)).astype(np.int32), color)


def _strand(canvas: Canvas, centre: Point, radius: float, angle: float, color: list[float], random: Random) -> None:
    axes = int(4 * radius), int(4 * radius * random.random() ** 2)
    cv2.ellipse(canvas, centre.astype(int), axes, angle, 0, random.uniform(30, 180), color, int(random.integers(2, 12)))


def _stripes(canvas: Canvas, centre: Point, radius: float, angle: float, color: list[float], random: Random) -> None:
    period = _OVERSAMPLING * random.uniform(4, 20)
    x, y = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    for offset in np.arange(period / 2 - radius, radius, period):
        ends = centre + offset * np.array([-y, x]) + 1.5 * radius * np.array([[x, y], [-x, -y]])
        cv2.line(canvas, *ends.astype(int), color, int(0.35 * period))


def _softened(picture: Picture, random: Random) -> Picture:
    """By a lens, and often out of focus in places."""
    sharp = cv2.GaussianBlur(picture, (0, 0), 0.05 + 1.3 * random.uniform(0.1, 1) ** 2)
    if random.random() > 0.4:
        return sharp
    defocused = cv2.GaussianBlur(picture, (0, 0), random.uniform(1, 3))
    return sharp + _smooth_noise(len(picture), 3, random).clip(0, 1) * (defocused - sharp)


def _smooth_noise(side: int, cells: int, random: Random) -> Float[np.ndarray, "side side 1"]:
    values = random.standard_normal((cells, cells), np.float32)
    return cv2.resize(values, (side, side), interpolation=cv2.INTER_CUBIC)[..., None]

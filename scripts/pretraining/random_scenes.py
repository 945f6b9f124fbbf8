"""Random scenes and camera paths, for training. The subject is about one unit in radius, at the origin."""

import colorsys
import math
import random

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from splat_core.scenes.scene import Scene, Shape, Solid, Triple, look_at
from splat_core.scenes.textures import Painter, Texture
from splat_core.view import View

TEXTURES = 12
TEXTURE_SIZE = 256


class Chance(random.Random):
    def scale(self, low: float, high: float) -> float:
        """Uniform in the logarithm."""
        return low * (high / low) ** self.random()

    def around(self, centre: Triple, spread: float) -> Triple:
        return tuple(self.gauss(value, spread) for value in centre)


def random_views(chance: Chance, count: int, width: int, height: int, arc: float) -> list[View]:
    """A hand-held pass over so many degrees, in order, that orbits the subject or slides past it."""
    lens = chance.uniform(40, 75)
    distance = chance.scale(0.8, 2.0) / math.tan(math.radians(lens / 2))
    heading, elevation = chance.uniform(0, 2 * math.pi), chance.choice([0.25, 0.8]) * chance.random()
    step = min(math.radians(arc) / count, 0.4)
    wobble, dolly, shake = chance.scale(0.15, 1.2) * step, chance.scale(0.02, 0.35), chance.scale(0.02, 0.15)
    turning = chance.choice([1.0, chance.random()]) if arc < 60 else 1.0
    views = []
    for number in range(count):
        along = math.radians(arc) * ((number + chance.uniform(0.1, 0.9)) / count - 0.5)
        rise = min(max(chance.gauss(elevation, wobble), -0.1), 1.2)
        reach = max(distance * math.exp(chance.gauss(0, dolly)), 1.2)
        bearing, slide = heading + along, (1 - turning) * along * distance
        position = [reach * math.cos(rise) * math.cos(bearing), reach * math.cos(rise) * math.sin(bearing)]
        target = chance.around((-slide * math.sin(heading), slide * math.cos(heading), 0), shake * reach)
        views.append(look_at((*position, reach * math.sin(rise)), target, lens, width, height, chance.gauss(0, shake)))
    return views


def random_scene(chance: Chance, views: list[View], device: torch.device | str = "cpu") -> Scene:
    """A cluttered room that holds these cameras and keeps clear of them."""
    cameras = [view.position.tolist() for view in views]
    floor = min(-chance.scale(0.5, 2.0), *(z - 0.3 for _, _, z in cameras))
    low = [min(0, *(camera[axis] for camera in cameras)) - chance.scale(0.5, 8) for axis in (0, 1)] + [floor]
    high = [max(0, *(camera[axis] for camera in cameras)) + chance.scale(0.5, 8) for axis in (0, 1, 2)]
    middle, half = ([(b + sign * a) / 2 for a, b in zip(low, high, strict=True)] for sign in (1, -1))

    def solid(shape: Shape, centre: Triple, size: Triple, turn: Triple = (0, 0, 0), texture: int = -1) -> Solid:
        period = chance.scale(0.6, 3) * max(1.0, min(max(size), 3), math.hypot(*centre) / 3)
        texture = chance.randrange(TEXTURES) if texture < 0 else texture
        tint = chance.around([chance.uniform(0.75, 1.1)] * 3, 0.04)
        return Solid(shape, centre, size, texture, period, turn, tint, chance.choice([0, 0, 0.5]) * chance.random())

    def piece(centre: Triple, size: float) -> Solid:
        turn = (
            chance.around((0, 0, 0), 1.5) if chance.random() < 0.5 else (0, 0, chance.choice([0, chance.gauss(0, 2)]))
        )
        return solid(chance.choice(list(Shape)), centre, [size * chance.scale(0.25, 1.3) for _ in range(3)], turn)

    def on_a_wall() -> Triple:
        point, axis = [chance.uniform(a, b) for a, b in zip(low, high, strict=True)], chance.randrange(2)
        point[axis], point[2] = chance.choice([low, high])[axis], min(point[2], chance.uniform(floor, 3))
        return point

    fixed = [solid(Shape.BOX, middle, half), solid(Shape.BOX, (*middle[:2], floor), (*half[:2], 0.02))]
    if chance.random() < 0.5:
        table = (chance.uniform(0.8, 2.5), chance.uniform(0.8, 2.5), 0.05)
        fixed.append(solid(chance.choice([Shape.BOX, Shape.CYLINDER]), (0, 0, floor / 2 - 0.2), table))
    loose = [piece(chance.around((0, 0, -0.1), 0.3), chance.scale(0.2, 0.7)) for _ in range(chance.randint(1, 7))]
    loose += [piece(chance.around((0, 0, -0.2), 0.45), chance.scale(0.05, 0.25)) for _ in range(chance.randint(0, 25))]
    for _ in range(chance.randint(0, 20)):
        size = chance.scale(0.15, 1.2)
        loose.append(piece((chance.gauss(0, 2.5), chance.gauss(0, 2.5), floor + size * chance.random()), size))
    for _ in range(chance.randint(0, 30)):
        loose.append(solid(Shape.BOX, on_a_wall(), [chance.scale(0.08, 1.2) for _ in range(3)]))
    for _ in range(chance.choice([0, 0, 3, 10])):
        radius, turn = chance.scale(0.01, 0.08), chance.around((0, 0, 0), chance.choice([0, 1]))
        loose.append(solid(Shape.CYLINDER, chance.around((0, 0, 0), 1), (radius, radius, chance.scale(0.3, 1.5)), turn))
    for _ in range(chance.choice([0, 0, 0, 1, 3])):
        bush, leaf, texture = chance.around((0, 0, 0.2), 0.7), chance.scale(0.08, 0.4), chance.randrange(TEXTURES)
        loose += [
            solid(Shape.BALL, chance.around(bush, 0.35), (leaf, leaf / 4, 0.01), chance.around((0, 0, 0), 1.5), texture)
            for _ in range(30)
        ]
    crowding = chance.uniform(0.15, 1.0)
    loose = loose[:1] + [one for one in loose[1:] if chance.random() < crowding]
    clear = [one for one in loose if all(math.dist(one.centre, c) > math.hypot(*one.half_size) + 0.6 for c in cameras)]

    painter = Painter(TEXTURE_SIZE, chance.getrandbits(32), device)
    lamp = look_at(
        (chance.uniform(low[0], high[0]), chance.uniform(low[1], high[1]), high[2] - 0.1), (0, 0, floor), 120, 256, 256
    )
    hue = chance.random()
    textures = [_random_texture(chance, painter, hue) for _ in range(TEXTURES)]
    return Scene.of(fixed + clear, textures, lamp, ambient=chance.uniform(0.5, 0.95))


def develop(chance: Chance, photos: Float[Tensor, "n 3 height width"]) -> Float[Tensor, "n 3 height width"]:
    """What real photos add: drifting exposure and white balance, sheen, vignetting, blur and noise."""
    generator = torch.Generator(photos.device).manual_seed(chance.getrandbits(32))

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device=photos.device)

    count, _, height, width = photos.shape
    drift = chance.scale(0.005, 0.1)
    gain = torch.exp(drift * (normal(count, 1, 1, 1) + 0.25 * normal(count, 3, 1, 1)))
    x, y = (torch.linspace(-1, 1, size, device=photos.device) for size in (width, height))
    vignette = 1 - chance.scale(0.005, 0.1) * (x.square() + y.square()[:, None])
    sheen = 1 + chance.scale(0.003, 0.06) * F.interpolate(normal(count, 1, 4, 5), (height, width), mode="bilinear")
    blurred = F.avg_pool2d(photos, 3, stride=1, padding=1, count_include_pad=False)
    softened = photos.lerp(blurred, (chance.scale(0.05, 0.5) * normal(count, 1, 1, 1)).clamp(-0.3, 1))
    return (softened * gain * sheen * vignette + chance.scale(0.001, 0.015) * normal(*photos.shape)).clamp(0, 1)


def _random_texture(chance: Chance, paint: Painter, hue: float) -> Texture:
    """From plain paint to busy patterns. A scene's colours lean to one hue, as those of real rooms do."""
    base = colorsys.hsv_to_rgb(chance.gauss(hue, 0.2) % 1, 0.8 * chance.random() ** 2, chance.uniform(0.2, 0.95))
    contrast = chance.scale(0.05, 0.35) if chance.random() < 0.87 else 0.008
    shades = [chance.gauss(0, contrast) for _ in range(5)]
    palette = [chance.around([value + shade for value in base], contrast / 4) for shade in shades]
    kind = chance.random()
    if kind < 0.25:
        texture = paint.clouds(palette, chance.uniform(0.8, 2.0), chance.choice([1, 1, 4]))
    elif kind < 0.35:
        texture = paint.veins(palette, chance.randint(1, 12), chance.scale(0.05, 1), chance.choice([1, 4]))
    elif kind < 0.5:
        across, down = chance.randint(1, 10), 2 * chance.randint(1, 8)
        texture = paint.tiles(palette, across, down, chance.uniform(0, 0.15), chance.choice([0, 0.5]))
    elif kind < 0.55:
        texture = paint.checks(palette, chance.randint(2, 24))
    else:
        counts = sorted(round(chance.scale(1, 40)) for _ in range(chance.randint(2, 6)))
        texture = paint.flakes(palette, counts, chance.scale(0.002, 0.04))
    texture = paint.grain(texture, contrast * chance.scale(0.15, 1.0), falloff=1.6)
    return paint.grain(texture, contrast * chance.scale(0.1, 0.8), chance.uniform(0.4, 1.3))

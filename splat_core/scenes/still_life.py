"""The sample scene: a table in a furnished room, photographed from near and far."""

import math
import random

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from splat_core.scenes.scene import Scene, Shape, Solid, look_at
from splat_core.scenes.textures import Painter, Texture
from splat_core.view import View

TEXTURE_SIZE = 512
TABLE = 0.75
CREAM, INK = (0.96, 0.93, 0.84), (0.1, 0.14, 0.24)
RED, GOLD, TEAL, BLUE = (0.82, 0.22, 0.17), (0.98, 0.74, 0.2), (0.1, 0.58, 0.55), (0.16, 0.33, 0.68)


def still_life() -> Scene:
    paint = Painter(TEXTURE_SIZE, seed=0)
    textures = {
        "brick": paint.grain(
            paint.tiles([(0.85, 0.8, 0.74), (0.62, 0.3, 0.22), (0.85, 0.55, 0.4)], 4, 12, 0.12, 0.5), 0.06
        ),
        "floor": paint.grain(paint.tiles([(0.3, 0.32, 0.35), (0.55, 0.62, 0.66), CREAM], 4, 4, 0.04), 0.04),
        "wood": paint.grain(paint.veins([(0.62, 0.42, 0.24), (0.8, 0.6, 0.38)], 12, 0.7, stretch=4), 0.04),
        "cloth": paint.grain(paint.checks([CREAM, BLUE], 8), 0.02),
        "mosaic": paint.tiles([CREAM, BLUE, TEAL, (0.6, 0.85, 0.85), GOLD], 16, 16, 0.14),
        "terrazzo": paint.flakes([CREAM, RED, GOLD, TEAL, INK], [5, 9, 14, 22], raggedness=0.008),
        "globe": paint.clouds([BLUE, BLUE, BLUE, (0.3, 0.6, 0.8), (0.85, 0.8, 0.5), (0.25, 0.55, 0.25), CREAM], 1.7),
        "marble": paint.veins([CREAM, CREAM, GOLD, RED], 5, 0.45),
        "leaf": paint.grain(paint.veins([(0.12, 0.4, 0.16), (0.4, 0.68, 0.26)], 10, 0.2), 0.05),
        "chart": _lettering(["SPLAT", "HI RES", "N E A R", "AND FAR", "SHARP EDGES", "FROM SMALL PHOTOS"], INK, CREAM),
        "label": _lettering(["TEA", "No. 4", "GREEN LEAF", "NET WT 125 g"], CREAM, RED),
    }
    index = {name: number for number, name in enumerate(textures)}
    solids = _room(index) + _things_on_the_table(index)
    lamp = look_at((1.0, -1.5, 2.9), (0.0, 0.3, 0.0), 125, 768, 768)
    return Scene.of(solids, list(textures.values()), lamp, ambient=0.68)


def still_life_views(count: int, width: int, height: int) -> list[View]:
    """An arc in front of the table, on which far, middle and near cameras take turns."""
    views = []
    for number in range(count):
        angle = math.radians(80) * (number * 0.618 % 1 - 0.5 if number else 0.0)
        distance = (1.45, 2.3, 0.95)[number % 3]
        rise = 0.36 + 0.1 * math.sin(2.4 * number)
        target = (0.3 * math.sin(1.7 * number) * (distance < 1), 0.0, TABLE + 0.17)
        position = (target[0] + distance * math.sin(angle), -distance * math.cos(angle), target[2] + distance * rise)
        views.append(look_at(position, target, 55, width, height))
    return views


def _room(texture: dict[str, int]) -> list[Solid]:
    solids = [
        Solid(Shape.BOX, (0, -0.9, 1.5), (2.4, 2.2, 1.6), texture["brick"], 1.1),
        Solid(Shape.BOX, (0, -0.9, -0.05), (2.4, 2.2, 0.05), texture["floor"], 1.2),
        Solid(Shape.BOX, (0, 0, TABLE - 0.03), (0.8, 0.5, 0.025), texture["wood"], 0.7),
        Solid(Shape.BOX, (0, -0.03, TABLE - 0.005), (0.55, 0.36, 0.005), texture["cloth"], 0.5, turn=(0, 0, 0.1)),
        Solid(Shape.BOX, (-0.95, 1.28, 1.0), (0.34, 0.02, 0.34), texture["wood"], 0.5, tint=(0.5, 0.45, 0.4)),
        Solid(Shape.BOX, (-0.95, 1.27, 1.0), (0.3, 0.02, 0.3), texture["terrazzo"], 0.9),
        Solid(Shape.CYLINDER, (-1.5, 0.7, 0.2), (0.2, 0.2, 0.2), texture["mosaic"], 0.2 * math.pi),
    ]
    solids += [
        Solid(Shape.CYLINDER, (x, y, 0.35), (0.035, 0.035, 0.35), texture["wood"], 0.4)
        for x in (-0.7, 0.7)
        for y in (-0.4, 0.4)
    ]
    for leaf in range(9):
        heading, lean = leaf * 2.4, 0.15 + 0.06 * leaf
        reach = 0.33 * math.sin(lean)
        centre = (-1.5 + reach * math.cos(heading), 0.7 + reach * math.sin(heading), 0.35 + 0.33 * math.cos(lean))
        turn = (-lean * math.sin(heading), lean * math.cos(heading), 0.0)
        solids.append(Solid(Shape.BALL, centre, (0.06, 0.02, 0.36), texture["leaf"], 0.6, turn))
    chance = random.Random(0)
    for shelf in (0.45, 0.95):
        solids.append(Solid(Shape.BOX, (0.85, 1.18, shelf - 0.02), (0.65, 0.12, 0.02), texture["wood"], 0.7))
        for book in range(12):
            half_height, tint = chance.uniform(0.11, 0.18), chance.choice([RED, GOLD, TEAL, BLUE, CREAM])
            centre = (0.3 + 0.1 * book, 1.2, shelf + half_height)
            solids.append(Solid(Shape.BOX, centre, (0.044, 0.09, half_height), texture["chart"], 0.36, tint=tint))
    return solids


def _things_on_the_table(texture: dict[str, int]) -> list[Solid]:
    return [
        Solid(Shape.BOX, (0.0, 0.2, TABLE + 0.2), (0.2, 0.015, 0.2), texture["chart"], 0.4, turn=(-0.15, 0, 0)),
        Solid(Shape.BALL, (-0.4, 0.12, TABLE + 0.19), (0.14,) * 3, texture["globe"], 0.14 * math.pi, (0, 0.4, 0)),
        Solid(Shape.CYLINDER, (-0.4, 0.12, TABLE + 0.03), (0.06, 0.06, 0.03), texture["wood"], 0.3),
        Solid(Shape.CYLINDER, (0.4, 0.13, TABLE + 0.15), (0.095, 0.095, 0.15), texture["mosaic"], 0.095 * math.pi),
        Solid(Shape.BOX, (0.24, -0.16, TABLE + 0.075), (0.075,) * 3, texture["label"], 0.15, turn=(0, 0, -0.35)),
        Solid(Shape.BALL, (-0.05, -0.2, TABLE + 0.06), (0.06,) * 3, texture["marble"], 0.06 * math.pi, gloss=0.2),
        Solid(Shape.CYLINDER, (-0.3, -0.19, TABLE + 0.04), (0.08, 0.08, 0.04), texture["terrazzo"], 0.08 * math.pi),
    ]


def _lettering(lines: list[str], ink: tuple[float, ...], paper: tuple[float, ...]) -> Texture:
    """A framed eye chart."""
    size = TEXTURE_SIZE
    image = Image.new("L", (size, size))
    draw = ImageDraw.Draw(image)
    draw.rectangle((14, 14, size - 15, size - 15), outline=255, width=6)
    heights = [0.76**row for row in range(len(lines))]
    top = 0.08 * size
    for line, share in zip(lines, heights, strict=True):
        height = 0.82 * size * share / sum(heights)
        font = ImageFont.load_default(height * 0.92)
        draw.text((size / 2, top + height / 2), line, fill=255, font=font, anchor="mm", stroke_width=round(height / 50))
        top += height
    coverage = torch.from_numpy(np.array(image)) / 255
    return torch.tensor(paper)[:, None, None].lerp(torch.tensor(ink)[:, None, None], coverage)

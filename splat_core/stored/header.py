"""What the comments in a splat file's header say: ours, and those of Brush, Postshot and ns-export."""

import re
import textwrap
from collections.abc import Sequence
from contextlib import suppress

import torch
from torch.nn.functional import normalize

from splat_core.capture.viewpoints import Vector
from splat_core.geometry.transform import Similarity, is_similarity
from splat_core.stored.look import Look
from splat_core.stored.opening import Opening

EXPORT_MARK = "hires-splat export"
PLY_START = rb"ply\n.*\n.*\ncomment "
"""What comes before the first comment of a PLY file that we wrote, as a pattern."""
_PHOTOS, _WAY_BACK = "hires-splat photos ", "hires-splat way back "
_LONGEST_LINE = 1000  # Open3D's limit is 1024.
_MODE = re.compile(r"(?:splatrendermode:|antialiased|postshot\.anti_aliasing\s*=)\s*(mip|default|2dgs|1|0|true|false)")


def look_comments(look: Look, opening: Opening) -> list[str]:
    """`opening` is in the file's frame. The second line is for other viewers."""
    mode = "antialiased" if look.antialiased else "classic"
    ours = " ".join([EXPORT_MARK, mode, look.background, *map(repr, [look.focal, *opening.numbers()])])
    return [ours, "SplatRenderMode: mip"] if look.antialiased else [ours]


def stated_look(comments: Sequence[str]) -> tuple[Look, Opening | None]:
    for text in _after(f"{EXPORT_MARK} ", comments):
        with suppress(ValueError):  # An edited comment is no worse than none.
            mode, background, focal, *camera = text.split()
            look = Look(mode == "antialiased", "white" if background == "white" else "black", float(focal))
            return look, Opening.of_numbers(list(map(float, camera)))
    modes = [found[1] for text in comments if (found := _MODE.fullmatch(text.strip().lower()))]
    return Look(antialiased=bool(modes) and modes[-1] in ("mip", "1", "true")), None


def photo_comments(digests: frozenset[str]) -> list[str]:
    return [_PHOTOS + line for line in textwrap.wrap(" ".join(sorted(digests)), _LONGEST_LINE - len(_PHOTOS))]


def stated_photos(comments: Sequence[str]) -> frozenset[str]:
    return frozenset(digest for line in _after(_PHOTOS, comments) for digest in line.split())


def way_back_comment(way_back: Similarity) -> str:
    return _WAY_BACK + " ".join(map(repr, way_back[:3].flatten().tolist()))


def stated_way_back(comments: Sequence[str]) -> Similarity:
    for text in _after(_WAY_BACK, comments):
        with suppress(ValueError, RuntimeError):
            stated = torch.tensor([*map(float, text.split()), 0, 0, 0, 1], dtype=torch.double).view(4, 4)
            if is_similarity(stated):
                return stated
    return torch.eye(4, dtype=torch.double)


def stated_up(comments: Sequence[str]) -> Vector | None:
    """The last "Vertical axis" counts. ns-export writes z. Brush writes y for minus-y, or a vector with z reversed."""
    for text in reversed(_after("vertical axis:", comments)):
        if re.fullmatch(r"[-+]?[xyz]", text):
            return axis_vector("-y" if text == "y" else text.removeprefix("+"))
        with suppress(ValueError):
            x, y, z = map(float, re.findall(r"[^\s,()\[\]]+", text))
            up = torch.tensor([x, y, -z], dtype=torch.double)
            if 0 < up.norm() < torch.inf:
                return normalize(up, dim=0)
    return None


def axis_vector(axis: str) -> Vector:
    """Of a name such as "x", "-y" or "minus-z"."""
    return torch.eye(3, dtype=torch.double)["xyz".index(axis[-1])] * (-1 if len(axis) > 1 else 1)


def _after(start: str, comments: Sequence[str]) -> list[str]:
    """The rest of each comment that begins so, in lower case."""
    lines = (text.strip().lower() for text in comments)
    return [line.removeprefix(start).strip() for line in lines if line.startswith(start)]

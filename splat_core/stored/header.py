"""What the comments in a splat file's header say."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from splat_core.capture.viewpoints import Vector
from splat_core.stored.look import Look
from splat_core.stored.marks import MARK, head_of
from splat_core.stored.opening import Opening


@dataclass(frozen=True)
class Header:
    look: Look = Look()
    up: Vector | None = None
    opening: Opening | None = None


def axis_vector(axis: str) -> Vector:
    return torch.eye(3, dtype=torch.double)["xyz".index(axis[-1])] * (-1 if len(axis) > 1 else 1)


def ply_comment(look: Look, opening: Opening) -> str:
    """`opening` is in the file's frame."""
    mode = "antialiased" if look.antialiased else "classic"
    return " ".join([MARK, mode, look.background, *map(repr, [look.focal, *opening.numbers()])])


def read_header(path: Path) -> Header:
    head = head_of(path).decode("latin-1")
    if ours := re.search(rf"^comment {MARK} (classic|antialiased) (black|white) ([-+.e\d ]+)", head, re.MULTILINE):
        with suppress(ValueError):  # An edited comment is no worse than none.
            focal, *camera = map(float, ours[3].split())
            return Header(Look(ours[1] != "classic", ours[2], focal), opening=Opening.of_numbers(camera))
    stated = re.search(r"^comment vertical axis: (-?[xyz])", head.lower(), re.MULTILINE)  # As ns-export writes.
    return Header(up=axis_vector(stated[1]) if stated else None)

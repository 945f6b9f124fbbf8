"""The weights with which the reference outputs were made, in the authors' format."""

import csv
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import torch

REFERENCE = Path(__file__).parent / "reference"


def read_table(name):
    with (REFERENCE / f"{name}.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def key_shapes(layout):
    return {row["key"]: tuple(map(int, row["shape"].split(","))) for row in read_table(layout)}


def seeded_state(layout):
    return {key: _seeded(key, shape) for key, shape in key_shapes(layout).items()}


@cache
def _seeded(key, shape):
    values = np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, shape)
    if key.endswith(("pos_embed", "cls_token")):
        pass
    elif len(shape) >= 2:
        values *= np.sqrt(3 / np.prod(shape[1:]))
    else:
        values = 0.1 * values if key.endswith("bias") else 1 + 0.2 * values
    if ".depth_head." in key and key.endswith(".2.weight"):
        values *= 8
    elif key.endswith(".out_conv.weight"):
        values *= 0.5
    elif any(part in key for part in (".backbone.conv2.", ".regressor_residual.", ".output_conv.4.")) or (
        ".transformer." in key and ".norm" in key
    ):
        values *= 0.25
    return torch.from_numpy(values).float()

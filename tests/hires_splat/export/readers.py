"""Reading our outputs as other programs do, from their descriptions."""

import gzip
import struct

import numpy as np
import torch

from splat_core.gaussians import Gaussians


def read_spz(content):
    """Returns the Gaussians and the header's flags."""
    data = gzip.decompress(content)
    magic, version, count, degree, bits, flags, reserved = struct.unpack("<IIIBBBB", data[:16])
    assert (magic, version, reserved) == (0x5053474E, 3, 0)
    sizes = np.array([9, 1, 3, 3, 4, 3 * degree * (degree + 2)])
    assert len(data) == 16 + count * sizes.sum()
    parts = np.split(np.frombuffer(data, np.uint8, offset=16).astype(int), count * sizes.cumsum()[:-1])
    positions, alphas, colors, scales, rotations, harmonics = parts
    fixed = positions.reshape(count, 3, 3) @ [1, 2**8, 2**16]
    means = np.where(fixed >= 2**23, fixed - 2**24, fixed) / 2**bits
    words = rotations.reshape(count, 4) @ [1, 2**8, 2**16, 2**24]
    largest, xyzw = words >> 30, np.zeros((count, 4))
    for axis in (3, 2, 1, 0):
        is_stored = largest != axis
        xyzw[:, axis] = is_stored * (words & 511) / 511 * 0.5**0.5 * np.where(words & 512, -1, 1)
        words = np.where(is_stored, words >> 10, words)
    xyzw[np.arange(count), largest] = np.sqrt(1 - np.square(xyzw).sum(1))
    base, rest = (colors.reshape(count, 1, 3) / 255 - 0.5) / 0.15, harmonics / 128 - 1
    colors = np.concatenate([base, rest.reshape(count, degree * (degree + 2), 3)], axis=1)
    fields = means, xyzw[:, [3, 0, 1, 2]], np.exp(scales.reshape(count, 3) / 16 - 10), alphas / 255, colors
    return Gaussians(*(torch.from_numpy(field).float() for field in fields)), flags


def read_as_inria_does(path):
    """Its viewer takes the count from the third line, skips the rest of the header, and reads rows of 62 floats."""
    with path.open("rb") as file:
        count = int([file.readline() for _ in range(3)][2].split()[2])
        while file.readline() != b"end_header\n":
            pass
        rows = torch.from_numpy(np.frombuffer(file.read(), "<f4").reshape(count, 62).copy())
    means, _, base, rest, opacities, scales, quats = rows.split([3, 3, 3, 45, 1, 3, 4], dim=1)
    colors = torch.cat([base[:, None], rest.reshape(count, 3, 15).mT], dim=1)
    return Gaussians(means, quats, scales.exp(), opacities[:, 0].sigmoid(), colors)

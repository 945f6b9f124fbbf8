import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from splat_core.errors import UserError
from splat_core.geometry.transform import transform_gaussians
from splat_core.ply import read_ply
from splat_core.spz.reading import read_spz
from splat_core.spz.writing import encode_spz
from tests.hires_splat.export import readers
from tests.hires_splat.export.scenes import cloud

REFERENCE = Path(__file__).with_name("reference")
HALF_TURN = torch.diag(torch.tensor([1.0, -1, -1, 1], dtype=torch.double))  # From a PLY file's axes to SPZ's.
THIRD, FOURTH = gzip.decompress((REFERENCE / "version_3.spz").read_bytes()), (REFERENCE / "version_4.spz").read_bytes()


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "a.spz").write_bytes(content)
        return read_spz(tmp_path / "a.spz")

    return read


def second_version(scene):
    """It has a byte for each of x, y and z of a rotation with a positive w."""
    xyz = Rotation.from_quat(scene.quats[:, [1, 2, 3, 0]]).as_quat(canonical=True)[:, :3]
    rotations = np.rint(127.5 * (xyz + 1)).astype(np.uint8).tobytes()
    start = 16 + 16 * len(scene)
    return THIRD[:4] + struct.pack("<I", 2) + THIRD[8:start] + rotations + THIRD[start + 4 * len(scene) :]


@pytest.mark.parametrize("version", [2, 3, 4])
def test_another_tool_s_file_holds_the_scene_that_it_was_given(read, version):
    scene = transform_gaussians(read_ply(REFERENCE / "cloud.ply"), HALF_TURN)
    spz = read({2: gzip.compress(second_version(scene)), 3: gzip.compress(THIRD), 4: FOURTH}[version])
    found = spz.gaussians
    assert (spz.antialiased, spz.up, spz.comments) == (False, None, [])
    assert (found.means - scene.means).abs().max() < 2**-12 and (found.scales / scene.scales).log().abs().max() < 1 / 31
    assert (found.opacities - scene.opacities).abs().max() < 1 / 500
    assert (found.colors - scene.colors).abs().max() < 0.07
    first, second = (Rotation.from_quat(each.quats[:, [1, 2, 3, 0]]) for each in (found, scene))
    turns = (first.inv() * second).as_matrix()
    turns *= np.sign(turns.diagonal(axis1=1, axis2=2))[:, None]  # Reversing a Gaussian's own axes does not change it.
    assert np.median(Rotation.from_matrix(turns).magnitude()) < (0.02 if version == 2 else 0.003)


@pytest.mark.parametrize("seed", range(4))
def test_our_files_read_as_the_specification_has_it(read, seed):
    torch.manual_seed(seed)
    content = encode_spz(cloud(50, degree=seed), antialiased=seed > 1, comments=["one", "two"])
    spz = read(content)
    torch.testing.assert_close(vars(spz.gaussians), vars(readers.read_spz(content)[0]))
    assert (spz.antialiased, spz.up, spz.comments) == (seed > 1, "y", ["one", "two"])


def with_axes(number):
    extensions = struct.pack("<IIfIII", 0x12340001, 4, 1.5, 0xADBE0003, 4, number)
    return FOURTH[:14] + b"\2" + FOURTH[15:16] + struct.pack("<I12x", 32 + len(extensions)) + extensions + FOURTH[32:]


@pytest.mark.parametrize(("axes", "up"), [(4, "y"), (6, "-y"), (12, "z")], ids=["RUB", "RDF", "RFU"])
def test_stated_axes_tell_which_way_is_up(read, axes, up):
    spz = read(with_axes(axes))
    assert spz.up == up and torch.equal(spz.gaussians.means, read(FOURTH).gaussians.means)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "does not begin as one"),
        (gzip.compress(b"ply\n" * 9), "does not begin as one"),
        (gzip.compress(THIRD)[:-20], "cut short"),
        (gzip.compress(THIRD[:-1]), "cut short"),
        (gzip.compress(THIRD)[:-8] + bytes(8), "incorrect data check"),
        (FOURTH[:-20], "cut short"),
        (FOURTH[:4] + b"\5" + FOURTH[5:], "version 5"),
        (FOURTH[:12] + b"\4" + FOURTH[13:], "degree 4"),
        (gzip.compress(THIRD[:8] + b"\xff" * 4 + THIRD[12:]), "4,294,967,295 Gaussians"),
        (with_axes(8), "left-handed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_message(read, content, cause):
    with pytest.raises(UserError, match=f"a.spz cannot be read as an SPZ file: .*{cause}"):
        read(content)

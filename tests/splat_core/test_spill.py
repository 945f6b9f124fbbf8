import pytest
import torch

from splat_core.errors import UserError
from splat_core.files.spill import Spill


@pytest.fixture
def spill(tmp_path, monkeypatch):
    monkeypatch.setattr("splat_core.files.spill._DISK_RESERVE", 0)
    return Spill(tmp_path, "spilled-")


def test_tensors_come_back_with_their_types_and_layouts(spill, device):
    planes = torch.randint(256, (3, 5, 7), dtype=torch.uint8).permute(1, 2, 0)
    parts = [planes, torch.rand(5, 7) > 0.5, torch.rand(5, 14).half()[1:, ::2]]
    spill.offer(3, [None, *(part.to(device) for part in parts)])
    nothing, *read = spill.reader(3, pinned=device.type == "cuda")()
    torch.testing.assert_close(read, parts, rtol=0, atol=0)
    assert nothing is None and read[0].stride() == (7, 1, 35)


def test_a_file_cut_short_is_never_served(spill, tmp_path):
    spill.offer(0, [torch.ones(9)])
    (path,) = tmp_path.glob("spilled-*/*")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(UserError, match="cut short.*Resume"):
        spill.reader(0, pinned=False)()


def test_a_write_that_fails_is_declined(spill, monkeypatch):
    def over_quota(*_):
        raise OSError("Disk quota exceeded")

    monkeypatch.setattr("pathlib.Path.open", over_quota)
    spill.offer(0, [torch.ones(9)])
    assert 0 not in spill

import numpy as np
import pytest
import torch

from splat_core.scoring.held_width import held_width
from tests.splatsure_ns.upsamplers.helpers import drawing


@pytest.mark.parametrize("share", [0.25, 0.45, 0.75, 1.0])
def test_a_photo_that_pillow_has_shrunk_and_enlarged_holds_that_share(share):
    photos = [drawing(seed, 120, 160) for seed in range(2)]
    softened = [photo.resize((round(160 * share), round(120 * share))).resize(photo.size) for photo in photos]
    renders, truths = ([torch.from_numpy(np.array(each)) / 255 for each in group] for group in (softened, photos))
    assert held_width(renders, truths) == pytest.approx(share, abs=0.04)

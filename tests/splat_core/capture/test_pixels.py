import torch

from splat_core.capture.pixels import Pixels


def test_a_shrunk_photo_holds_the_means_and_loses_whatever_a_mask_touched(device):
    rgb, mask = torch.randint(256, (4, 6, 3), dtype=torch.uint8), torch.ones(4, 6, dtype=torch.bool)
    mask[3, 2] = False
    small = Pixels(rgb, rgb[..., :1], mask).to(device).shrunk(2).to("cpu")
    means = rgb.float().view(2, 2, 3, 2, 3).mean((1, 3))
    assert (small.rgb - means).abs().max() <= 0.5 and torch.equal(small.alpha, small.rgb[..., :1])
    assert small.mask.tolist() == [[True, True, True], [True, False, True]]

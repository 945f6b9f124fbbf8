"""The perceptual term, with a small network of random weights standing in for VGG."""

import lpips
import pytest
import torch

from rosplat_ns.options import LossConfig
from rosplat_ns.prediction import predict
from rosplat_ns.training.loss import Target, rosplat_loss
from splat_core.render import render
from tests.rosplat_ns.scenes import WallBackbone, wall_inputs, wall_view


@pytest.mark.parametrize("surface_mask", [False, True])
def test_a_target_goes_through_the_network_once_for_both_branches(monkeypatch, device, surface_mask):
    network = lpips.LPIPS(net="squeeze", pnet_rand=True, verbose=False).requires_grad_(False).to(device)
    monkeypatch.setattr("splat_core.photometric.perceptual.load_lpips", lambda _: network)
    prediction = predict(WallBackbone().to(device), wall_inputs([0.0, 0.21], device), backdrop=False)
    view, photo = wall_view(1.0, 40).to(device), torch.rand(40, 40, 3, device=device)
    target = Target(view, photo, torch.rand(40, 40, device=device) > 0.1)
    seen = render(prediction.surface, view).alpha > 0.5
    assert 0.1 < seen.float().mean() < 0.9
    surfels = prediction.surfels().render(view).color
    pictures = render(prediction.gaussians, view).color, surfels.where(seen, photo) if surface_mask else surfels
    *ours, truth = ((picture * target.mask[..., None]).permute(2, 0, 1)[None] for picture in (*pictures, photo))
    expected = [(network(image, truth, normalize=True) / target.mask.float().mean()).item() for image in ours]

    passes = []
    network.scaling_layer.register_forward_pre_hook(lambda _, x: passes.extend([x[0].requires_grad] * len(x[0])))
    plain, full = (rosplat_loss(prediction, [target], LossConfig(1, weight, surface_mask)) for weight in (0, 1))

    assert sorted(passes) == [False, True, True]
    added = [(full.render - plain.render).item(), (full.surface - plain.surface).item()]
    assert added == pytest.approx(expected, rel=1e-2)

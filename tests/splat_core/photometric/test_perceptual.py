import lpips
import pytest
import torch
import torchvision
from safetensors.torch import save_file

from splat_core.errors import UserError
from splat_core.photometric.perceptual import load_lpips, lpips_distances
from splat_core.scoring.scores import image_scores


@pytest.fixture(autouse=True)
def forget_the_network():
    load_lpips.cache_clear()
    yield
    load_lpips.cache_clear()


def test_the_downloaded_weights_land_in_the_right_layers(tmp_path, monkeypatch):
    features = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])
    save_file({f"features.{name}": value for name, value in features.state_dict().items()}, tmp_path / "vgg")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: tmp_path / "vgg")
    image = torch.rand(1, 3, 32, 32)
    torch.testing.assert_close(load_lpips(image.device).net(image).relu5_3, features[:30](image))
    a, b = torch.rand(2, 1, 32, 32, 3)
    assert lpips_distances(a, a) == 0 < lpips_distances(a, b)


def test_a_failed_download_names_the_way_out(monkeypatch):
    def offline(*_):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(UserError, match="lpips-weight 0"):
        load_lpips(torch.device("cpu"))


@pytest.mark.parametrize("width", [32, 1300])
def test_images_that_share_a_target_score_as_they_do_alone(monkeypatch, width):
    network = lpips.LPIPS(net="alex", pnet_rand=True, verbose=False)
    monkeypatch.setattr("splat_core.photometric.perceptual.load_lpips", lambda _: network)
    truth = torch.rand(32, width, 3)
    images = {"": torch.rand_like(truth), "aligned_": 0.9 * truth}
    scores = image_scores(images, truth, None, with_lpips=True)
    alone = [lpips_distances(image[None], truth[None]).item() for image in images.values()]
    assert [scores["lpips"], scores["aligned_lpips"]] == pytest.approx(alone, rel=1e-3) and alone[0] > 2 * alone[1]

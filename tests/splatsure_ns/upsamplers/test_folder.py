import pytest
import torch
from PIL import Image

from splat_core.errors import UserError
from splatsure_ns.upsamplers import UpsamplerConfig
from tests.splatsure_ns.upsamplers.helpers import (
    check_upsampler,
    drawing,
    make_photo,
    pixels_of,
    upsample_photos,
)


@pytest.fixture
def capture(tmp_path):
    """Writes photos and their upscaled files, the nth of each showing drawing n."""

    def write(photo_names, upscaled_names, size=(64, 96)):
        photos = [make_photo(seed, 16, 24, path=tmp_path / "images" / name) for seed, name in enumerate(photo_names)]
        files = {photo.path: Image.fromarray(photo.pixels.numpy()) for photo in photos}
        files |= {tmp_path / "sr" / name: drawing(seed, *size) for seed, name in enumerate(upscaled_names)}
        for path, image in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            image.save(path)
        return UpsamplerConfig(str(tmp_path / "sr")), photos

    return write


def test_images_are_matched_by_stem_and_then_by_subfolder(capture):
    config, photos = capture(["z.jpg", "left/1.png", "right/1.png"], ["z.png", "left/1.bmp", "right/1.PNG"])
    check_upsampler(config, photos, 4)
    images = upsample_photos(config, photos, 4)
    for seed in range(3):
        assert torch.equal(images[seed].pixels, pixels_of(drawing(seed, 64, 96))) and images[seed].valid.all()
    assert upsample_photos(config, photos, 3)[0].valid.shape == (48, 72)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a.png", "b.png"], ["a.png"]), "no image for 1 of the 2 training photos, such as b.png"),
        ((["a.png"], ["a.png", "a.jpg"]), "Remove one"),
        ((["left/1.png", "right/1.png"], ["1.png"]), "subfolders"),
        ((["a.png"], ["a.png"], (16, 24)), "no larger"),
        ((["a.png"], ["a.png"], (96, 64)), "rotating"),
    ],
)
def test_a_folder_that_does_not_fit_is_refused(capture, arguments, message):
    with pytest.raises(UserError, match=f"(?s){message}.*builtin"):
        check_upsampler(*capture(*arguments), 4)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_truncated_image_is_refused(capture, tmp_path, name):
    config, photos = capture(["a.png"], [name])
    path = tmp_path / "sr" / name
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match=f"{name} cannot be read"):
        check_upsampler(config, photos, 4)

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from splat_core.capture.image_files import read_image, read_mask
from splat_core.errors import UserError

SIZE = 24, 16
GREY = np.tile(np.linspace(0, 255, 24).astype(np.uint8), (16, 1))
COLOR = np.stack([GREY, 255 - GREY, np.sort(GREY.reshape(24, 16).T, axis=0)], axis=2)


@pytest.mark.parametrize(
    ("name", "image", "expected", "tolerance"),
    [
        ("palette.png", Image.fromarray(COLOR).quantize(256, dither=Image.Dither.NONE), COLOR, 16),
        ("grey.png", Image.fromarray(GREY), GREY[..., None], 0),
        ("grey16.png", Image.fromarray(GREY.astype(np.uint16) * 257), GREY[..., None], 0),
        ("grey-alpha.png", Image.fromarray(GREY).convert("LA"), GREY[..., None], 0),
        ("opaque.png", Image.fromarray(COLOR).convert("RGBA"), COLOR, 0),
        ("CMYK é.JPG", Image.fromarray(COLOR).convert("CMYK"), COLOR, 3),
    ],
)
def test_any_colour_mode_reads_as_rgb(tmp_path, name, image, expected, tolerance):
    image.save(tmp_path / name, quality=100)
    pixels = read_image(tmp_path / name, SIZE, "auto")
    assert pixels.shape == (16, 24, 3)
    assert np.abs(pixels.astype(int) - expected).max() <= tolerance


def test_sixteen_bit_colour(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), COLOR[..., ::-1].astype(np.uint16) * 257)
    assert np.array_equal(read_image(tmp_path / "a.png", SIZE, "auto"), COLOR)


def test_what_hides_behind_transparency_is_dropped(tmp_path):
    Image.fromarray(np.dstack([COLOR, GREY])).save(tmp_path / "a.png")
    pixels = read_image(tmp_path / "a.png", SIZE, "auto")
    assert np.abs(pixels[..., :3] - COLOR * (GREY[..., None] / 255)).max() <= 1
    assert np.array_equal(pixels[..., 3], GREY)


def save_turned(path, pixels, tag):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = tag
    Image.fromarray(pixels).save(path, exif=exif)


def test_a_quarter_turn_follows_the_cameras_shape(tmp_path):
    stored = np.rot90(COLOR)
    save_turned(tmp_path / "a.png", stored, 6)
    assert np.array_equal(read_image(tmp_path / "a.png", SIZE, "auto"), COLOR)
    assert np.array_equal(read_image(tmp_path / "a.png", SIZE[::-1], "auto"), stored)


def test_a_half_turn_must_be_settled_by_the_user(tmp_path):
    stored = np.rot90(COLOR, 2)
    save_turned(tmp_path / "a.png", stored, 3)
    with pytest.raises(UserError, match=r"a\.png has EXIF orientation 3.*datamanager\.exif"):
        read_image(tmp_path / "a.png", SIZE, "auto")
    assert np.array_equal(read_image(tmp_path / "a.png", SIZE, "upright"), COLOR)
    assert np.array_equal(read_image(tmp_path / "a.png", SIZE, "stored"), stored)


@pytest.mark.parametrize("values", [GREY, (GREY > 127).astype(np.uint8), np.dstack([GREY] * 3), GREY > 127])
def test_soft_binary_and_colour_masks_agree(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "mask.png")
    assert np.array_equal(read_mask(tmp_path / "mask.png", SIZE, "auto"), GREY > 127)


@pytest.mark.parametrize("length", [0, 20, 70])
def test_a_truncated_file_is_named(tmp_path, length):
    path = tmp_path / "cut.png"
    Image.fromarray(COLOR).save(path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(UserError, match=r"cut\.png cannot be read"):
        read_image(path, SIZE, "auto")


@pytest.mark.parametrize("suffix", ["tif", "png", "webp"])
@pytest.mark.parametrize("tag", range(2, 9))
@pytest.mark.parametrize("pixels", [COLOR, GREY * (COLOR[..., 2] > 99)], ids=["colour", "grey"])
def test_every_turn_reads_alike_in_every_format(tmp_path, suffix, tag, pixels):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[ExifTags.Base.Orientation] = tag
    Image.fromarray(pixels).save(path, exif=exif, lossless=True)
    stored = np.array(Image.fromarray(pixels).convert("RGB"))
    transposed = stored.swapaxes(0, 1) if tag >= 5 else stored
    upright = np.flip(transposed, {2: 1, 3: (0, 1), 4: 0, 5: (), 6: 1, 7: (0, 1), 8: 0}[tag])
    assert np.array_equal(read_image(path, SIZE, "stored"), stored)
    assert np.array_equal(read_image(path, upright.shape[1::-1], "upright"), upright)
    assert tag < 5 or np.array_equal(read_image(path, SIZE, "auto"), stored)


def test_floating_point_grey_runs_from_0_to_1_or_is_refused(tmp_path):
    Image.fromarray(GREY / np.float32(255)).save(tmp_path / "a.tif")
    assert np.array_equal(read_image(tmp_path / "a.tif", SIZE, "auto")[..., 0], GREY)
    Image.fromarray(GREY * np.float32(3)).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match=r"a\.tif has values up to 765.*PNG"):
        read_image(tmp_path / "a.tif", SIZE, "auto")


def test_wide_integers_hold_8_or_16_bits_or_are_refused(tmp_path):
    Image.fromarray(GREY.astype(np.int32)).save(tmp_path / "a.tif")
    assert np.array_equal(read_image(tmp_path / "a.tif", SIZE, "auto")[..., 0], GREY)
    Image.fromarray(GREY.astype(np.uint16) * 16).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match="values up to 4080"):
        read_image(tmp_path / "a.tif", SIZE, "auto")

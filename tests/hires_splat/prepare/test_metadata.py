import io

import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo

from hires_splat.prepare.photos import import_photos
from hires_splat.prepare.stills import StillFiles

PLACE = b"48.8584N"


def saved(kind, **options):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 48, 3), np.uint8)
    exif, text, file = Image.Exif(), PngInfo(), io.BytesIO()
    exif[ExifTags.Base.FocalLengthIn35mmFilm] = 26
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = PLACE.decode()
    text.add_text("Location", PLACE)
    Image.fromarray(pixels).save(file, kind, exif=exif, xmp=PLACE, comment=PLACE, pnginfo=text, **options)
    return file.getvalue() + b"ftypmp42 \xff\xd9 a motion photo's clip, filmed at " + PLACE


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.jpg", saved("JPEG", icc_profile=b"profile")),
        ("progressive.jpg", saved("JPEG", progressive=True, restart_marker_rows=1)),
        ("rgb.jpg", saved("JPEG", keep_rgb=True)),
        ("with preview.jpg", saved("MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))])),
        ("plain.png", saved("PNG", icc_profile=b"profile")),
        ("plain.webp", saved("WEBP")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_capture_gets_a_photo_s_very_pixels_and_not_its_place(tmp_path, name, content):
    (path := tmp_path / name).write_bytes(content)
    files = StillFiles(tmp_path / "scratch")
    still = import_photos(tmp_path, [path] * 3, files)[0][0]
    assert content.count(PLACE) > 2 and PLACE not in files.kept(still).read_bytes()
    original, kept = Image.open(path), Image.open(files.kept(still))
    assert np.array_equal(original, kept) and not kept.getexif()
    assert kept.info.get("icc_profile") == original.info.get("icc_profile")
    assert still.focal == pytest.approx(0.6, abs=0.01)

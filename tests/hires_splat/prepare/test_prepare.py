import json
import shutil
from dataclasses import replace

import av
import cv2
import filelock
import numpy as np
import pycolmap
import pytest
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

from hires_splat.prepare import capture, database, mapping, posing
from hires_splat.prepare.options import PrepareOptions
from hires_splat.prepare.run import prepare
from scripts.benchmarks.prepare import listing_of
from scripts.sample_clip import still_life_walk
from splat_core.capture.survey import LEAST_AGREEMENT, color_agreement
from splat_core.capture.transforms_json import read_transforms
from splat_core.errors import UserError
from splat_core.host.capture import default_parser, load_capture
from tests.hires_splat.footage import COMPRESSED, COUNT, TRUE_FOCAL, contents, ffmpeg, pose_errors, walk, write_clip


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """From a clip with wide pixels and black bars, that was stored on its side."""
    folder = tmp_path_factory.mktemp("prepared")
    stored = "scale=96:96,pad=96:128:0:16,setsar=4/3,transpose=clock"
    write_clip(folder / "side.mp4", walk(), "-vf", stored, *COMPRESSED)
    clip = folder / "Café: take #1 %d.mp4"
    with av.open(folder / "side.mp4") as side, clip.open("wb") as file, av.open(file, "w", "mp4") as turned:
        stream = turned.add_stream_from_template(side.streams.video[0])
        stream.set_display_rotation(90)
        for packet in side.demux():
            packet.stream = stream
            if packet.size:
                turned.mux(packet)
    prepare(options := PrepareOptions(clip, folder / "my capture"))
    return options


def test_an_awkward_clip_gets_its_true_cameras(prepared):
    content = json.loads((prepared.output / "transforms.json").read_text())
    assert (content["w"], content["h"], len(content["frames"])) == (96, 96, COUNT)
    assert content["fl_x"] / content["fl_y"] == pytest.approx(3 / 4, rel=0.01)
    assert content["fl_y"] == pytest.approx(TRUE_FOCAL, rel=0.06)
    assert np.median(pose_errors(prepared.output)) < 1.5


def test_the_capture_is_upright_and_stock_nerfstudio_reads_it(prepared):
    parsed = NerfstudioDataParserConfig(data=prepared.output, eval_mode="all", load_3D_points=True).setup()
    outputs = parsed.get_dataparser_outputs()
    true_up = np.array([view.world_to_camera[:3, 2].numpy() * [1, -1, -1] for view in still_life_walk(COUNT, 4, 3)])
    assert np.abs(outputs.cameras.camera_to_worlds[:, 2, :3].numpy() - true_up).max() < 0.06
    assert len(outputs.metadata["points3D_xyz"]) > 200


def test_the_points_have_the_photos_colours(prepared):
    frames = load_capture(replace(default_parser(prepared.output), eval_mode="all")).train
    listing = read_transforms(prepared.output / "transforms.json", "auto", with_points=True)
    assert color_agreement(listing, frames) > 2 * LEAST_AGREEMENT


def test_a_finished_capture_is_never_written_over(prepared, tmp_path, capsys):
    before = contents(prepared.output)
    assert sum(map(len, before.values())) < 1e6  # No scratch is left.
    prepare(replace(prepared, source=shutil.copy(prepared.source, tmp_path / "moved.mp4")))
    assert "prepared already" in capsys.readouterr().out
    for other in (replace(prepared, frames=5), replace(prepared, source=write_clip(tmp_path / "b.mp4", walk()))):
        with pytest.raises(UserError, match="holds a capture of another input"):
            prepare(other)
    assert contents(prepared.output) == before


def test_it_goes_on_after_a_stop_in_any_stage_and_repeats_none(prepared, tmp_path, monkeypatch):
    options = replace(prepared, output=tmp_path / "out", end=0.75)
    stages = [(database.Database, "match"), (posing, "find_model"), (capture, "write_json")]
    finished = ["hires_splat.prepare.run.extract_frames", "pycolmap.extract_features", "pycolmap.incremental_mapping"]

    def stop(*_, **__):
        raise KeyboardInterrupt

    for stage, done in zip(stages, finished, strict=True):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(*stage, stop)
            prepare(options)
        assert not (options.output / "transforms.json").exists()
        monkeypatch.setattr(done, None)
    prepare(options)
    assert len(load_capture(default_parser(options.output)).train) == 7
    assert np.median(pose_errors(options.output)) < 3


def test_photos_from_several_cameras_as_phones_save_them(tmp_path, capsys):
    folder = tmp_path / "photos"
    (folder / "thumbnails").mkdir(parents=True)
    for number, pixels in enumerate(walk()):
        image, tags = Image.fromarray(pixels), Image.Exif()
        if number % 3 == 0:
            image.save(folder / f"IMG {number}.HEIC", quality=95)
        elif number % 3 == 1:  # A longer lens, held on its side.
            tags.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Model: "tele"})
            image = image.crop((8, 6, 120, 90)).resize((128, 96)).transpose(Image.Transpose.ROTATE_90)
            image.save(folder / f"IMG {number}.JPG", quality=98, exif=tags)
        else:
            image.save(folder / f"IMG {number}.jpeg", quality=98)
    (folder / "._IMG 0.HEIC").write_bytes(b"resource fork")
    (folder / "broken.jpg").write_bytes((folder / "IMG 2.jpeg").read_bytes()[:900])
    (folder / "broken.heic").write_bytes((folder / "IMG 0.HEIC").read_bytes()[:2000])
    shutil.copy(folder / "IMG 2.jpeg", folder / "thumbnails")
    Image.new("RGB", (128, 96), "grey").save(folder / "wall.png")
    before = contents(folder)

    prepare(PrepareOptions(folder, tmp_path / "out"))
    shots, said = listing_of(tmp_path / "out").shots, capsys.readouterr().out
    assert contents(folder) == before
    assert f"Posed {COUNT} of {COUNT + 1} photos" in said and "too plain or blurred: wall.png" in said
    assert "broken.jpg" in said and "broken.heic" in (tmp_path / "out" / "left_out.txt").read_text()
    assert np.median(pose_errors(tmp_path / "out")) < 1.5
    assert shots[1].lens.fx / shots[0].lens.fx == pytest.approx(128 / 112, rel=0.04)
    assert shots[2].path.read_bytes() == (folder / "IMG 2.jpeg").read_bytes()


def test_photos_that_are_rolled_with_no_tag_are_posed_too_after_a_stop_and_a_rename(tmp_path, monkeypatch):
    (day := tmp_path / "photos" / "day 1").mkdir(parents=True)
    for number, pixels in enumerate(walk()[:6]):
        Image.fromarray(np.rot90(pixels, 2 * (number == 3))).save(day / f"{number}.png")
    with monkeypatch.context() as patch, pytest.raises(TypeError):  # Stops it once the photos are read.
        patch.setattr("hires_splat.prepare.run.asdict", None)
        prepare(PrepareOptions(day.parent, tmp_path / "out"))
    (day / "5.png").rename(day / "5 renamed.png")
    prepare(PrepareOptions(day.parent, tmp_path / "out"))
    assert all(shot.path.exists() for shot in listing_of(tmp_path / "out").shots)
    ups = listing_of(tmp_path / "out").poses[:, :3, 1]
    assert (ups @ ups[2]).round().tolist() == [1, 1, 1, -1, 1, 1]


def test_too_few_posed_stops_and_its_advice_works(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (7, 12, 16, 3), np.uint8).repeat(8, 1).repeat(8, 2)
    options = PrepareOptions(write_clip(tmp_path / "a.mp4", [*walk()[:5], *noise]), tmp_path / "out")
    with pytest.raises(UserError, match=r"(?s)Posed 5 of 12 frames.*left out.*0.50 s.*\(0.00 s to 0.40 s\).*posed 0"):
        prepare(options)
    assert not (options.output / "transforms.json").exists()
    prepare(replace(options, least_posed=0))
    assert len(listing_of(options.output).shots) == 5


def still(path):
    return write_clip(path, [walk()[0]] * 20, "-vf", "noise=alls=6:allf=t", *COMPRESSED)


def pan(path):
    lens = np.array([[TRUE_FOCAL, 0, 63.5], [0, TRUE_FOCAL, 47.5], [0, 0, 1]])
    narrower = np.array([[1.5 * TRUE_FOCAL, 0, 63.5], [0, 1.5 * TRUE_FOCAL, 47.5], [0, 0, 1]])
    turns = Rotation.from_euler("y", np.linspace(-7, 7, 6)[:, None], degrees=True).as_matrix()
    warps = narrower @ turns @ np.linalg.inv(lens)
    return write_clip(path, [cv2.warpPerspective(walk()[5], warp, (128, 96), flags=cv2.INTER_CUBIC) for warp in warps])


def cut(path):
    path.write_bytes(write_clip(path, walk()).read_bytes()[:4000])


FAULTS = {
    "hardly moves in its 20 frames": still,
    "only turns or zooms": pan,
    "damaged or was cut short": cut,
    "holds no video": lambda path: ffmpeg("-f", "lavfi", "-i", "sine=duration=1", path),
    "holds no photos": lambda path: path.mkdir(),
    "cannot be read as a video": lambda path: path.touch(),
    "is a single picture": lambda path: Image.fromarray(walk()[0]).save(path, "PNG"),
    "only blank frames": lambda path: write_clip(path, 0 * walk()),
    "in a codec": lambda path: path.write_bytes(write_clip(path, walk()).read_bytes().replace(b"avc", b"xyz")),
    "Posed 0 of 4": lambda path: write_clip(path, np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8)),
    "does not exist": lambda path: None,
}


@pytest.mark.parametrize("message", FAULTS)
def test_useless_input_gets_one_message_that_names_it(tmp_path, capfd, message):
    FAULTS[message](tmp_path / "input.mp4")
    with pytest.raises(UserError, match=f"input.mp4.*{message}"):
        prepare(PrepareOptions(tmp_path / "input.mp4", tmp_path / "out"))
    assert not capfd.readouterr().err.strip()


def test_it_keeps_out_of_the_input_of_other_files_and_of_a_busy_folder(prepared, tmp_path):
    photos = shutil.copytree(prepared.output / "images", tmp_path / "photos")
    (tmp_path / "link").symlink_to(photos)
    before = contents(photos)
    with pytest.raises(UserError, match="lies within the input"):
        prepare(PrepareOptions(photos, tmp_path / "link" / "out"))
    for taken in (photos, photos / "000000.png"):
        with pytest.raises(UserError, match="not an empty folder"):
            prepare(replace(prepared, output=taken))
    assert contents(photos) == before
    with (
        filelock.FileLock(prepared.output / ".hires-splat-prepare" / "lock"),
        pytest.raises(UserError, match="at work"),
    ):
        prepare(prepared)


@pytest.mark.parametrize("focal, k1, is_real", [(200, -0.1, True), (100, -0.2, True), (200, 8.5, False), (9, 0, False)])
def test_only_real_lenses_pass(focal, k1, is_real):
    camera = pycolmap.Camera(model="SIMPLE_RADIAL", width=136, height=240, params=[focal, 68, 120, k1])
    assert mapping.is_plausible(camera) == is_real

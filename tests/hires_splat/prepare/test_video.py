import av
import numpy as np
import pytest
from PIL import Image

from hires_splat.prepare.bars import picture_within
from hires_splat.prepare.frames import extract_frames
from hires_splat.prepare.stills import StillFiles
from hires_splat.prepare.video import Video
from splat_core.errors import UserError
from tests.hires_splat.footage import COMPRESSED, COUNT, LOSSLESS, ffmpeg, psnr, sliding, walk, write_clip


def extracted(clip, **part):
    files = StillFiles(clip.with_suffix(".out"))
    stills = extract_frames(Video(clip, **part), None, files)
    return stills, np.stack([Image.open(files.kept(still)) for still in stills])


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_stand_as_the_display_matrix_says(tmp_path, degrees, mirrored):
    with av.open(tmp_path / "a.mov", "w") as container:
        stream = container.add_stream("png", 10, width=128, height=96, pix_fmt="rgb24")
        stream.set_display_rotation(degrees, hflip=mirrored)
        for frame in [*map(av.VideoFrame.from_ndarray, walk()[:3]), None]:
            container.mux(stream.encode(frame))
    ffmpeg("-i", tmp_path / "a.mov", "-frames:v", 1, tmp_path / "shown.png")
    assert np.array_equal(extracted(tmp_path / "a.mov")[1][0], Image.open(tmp_path / "shown.png"))


@pytest.mark.parametrize("matrix, levels", [("bt709", "tv"), ("smpte170m", "tv"), ("bt709", "pc")])
def test_colours_come_back_as_they_were_filmed(tmp_path, matrix, levels):
    coding = ["-vf", f"scale=out_color_matrix={matrix}:out_range={levels}", "-colorspace", matrix]
    clip = write_clip(tmp_path / "a.mkv", walk()[:3], *coding, "-color_range", levels, *LOSSLESS)
    assert psnr(extracted(clip)[1], walk()[:3]) > 48


def test_hdr_is_not_left_pale(tmp_path):
    to_hdr = "zscale=tin=bt709:pin=bt709:t=smpte2084:p=bt2020:m=bt2020nc:npl=203,format=yuv420p10"
    tags = ["-color_trc", "smpte2084", "-color_primaries", "bt2020", "-colorspace", "bt2020nc"]
    clip = write_clip(tmp_path / "a.mkv", walk()[:3], "-vf", to_hdr, *tags, "-c:v", "ffv1")
    assert psnr(extracted(clip)[1], walk()[:3]) > 24


@pytest.mark.parametrize("flagged", [True, False])
def test_combing_is_removed_whatever_the_flags_say(tmp_path, flagged):
    fields = np.stack(sliding(20, 3))
    woven = fields[::2].copy()
    woven[:, 1::2] = fields[1::2, 1::2]
    flags = ["-vf", "setfield=tff", "-flags", "+ildct+ilme"] * flagged
    frames = extracted(write_clip(tmp_path / "a.mp4", woven, *flags, "-crf", 4, "-pix_fmt", "yuv444p"))[1]
    assert psnr(frames[:, ::2], woven[:, ::2]) > 36
    assert psnr(frames, fields[::2]) > psnr(woven, fields[::2]) + 4


def test_progressive_frames_that_are_flagged_as_interlaced_keep_their_pixels(tmp_path):
    flags = ["-vf", "setfield=tff", "-flags", "+ildct+ilme", "-crf", 2, "-pix_fmt", "yuv444p"]
    assert psnr(extracted(write_clip(tmp_path / "a.mp4", walk(), *flags))[1], walk()) > 42


@pytest.mark.parametrize("bars", [[(20, 20), (0, 0)], [(0, 0), (120, 120)], [(6, 14), (30, 10)]])
def test_black_bars_are_cut_off_with_what_is_written_on_them(tmp_path, bars):
    padded = np.pad(walk(), [(0, 0), *bars, (0, 0)])
    padded[:, 1:4, 2:12] = 255
    assert psnr(extracted(write_clip(tmp_path / "a.mp4", padded, *LOSSLESS))[1], walk()) > 48
    height, width = extracted(write_clip(tmp_path / "b.mp4", padded, "-crf", 28, "-pix_fmt", "yuv420p"))[1].shape[1:3]
    assert 92 <= height <= 96 and 124 <= width <= 128


def test_the_dark_around_a_subject_is_no_bar():
    y, x = np.mgrid[:90, :160]
    glow = 150 * np.clip(1 - np.hypot(x - 60, y - 40) / 35, 0, 1)
    assert glow[picture_within(glow)].shape == glow.shape


def test_start_and_end_choose_the_frames(tmp_path):
    stills, frames = extracted(write_clip(tmp_path / "a.ts", walk(), *LOSSLESS), start=0.25, end=0.75)
    assert [still.source for still in stills] == ["0.30 s", "0.40 s", "0.50 s", "0.60 s", "0.70 s"]
    assert psnr(frames, walk()[3:8]) > 48


def test_a_stream_that_changes_size_is_brought_to_its_first(tmp_path):
    large = write_clip(tmp_path / "a.h264", walk()[:7])
    small = write_clip(tmp_path / "b.h264", walk()[7:], "-s", "96x72", *COMPRESSED)
    (tmp_path / "c.h264").write_bytes(large.read_bytes() + small.read_bytes())
    shown = ffmpeg("-i", tmp_path / "c.h264", "-pix_fmt", "rgb24", "-f", "rawvideo", "-")
    assert psnr(extracted(tmp_path / "c.h264")[1], np.frombuffer(shown, np.uint8).reshape(walk().shape)) > 30


def test_sound_that_outlasts_the_picture_is_no_cut(tmp_path):
    clip = write_clip(tmp_path / "a.mkv", walk(), "-f", "lavfi", "-i", "sine=duration=5", *COMPRESSED)
    assert len(extracted(clip)[0]) == COUNT


@pytest.mark.parametrize("name, options", [("a.mp4", ["-movflags", "faststart"]), ("a.mkv", []), ("a.avi", [])])
def test_a_cut_file_is_refused_and_the_advice_works(tmp_path, name, options):
    clip = write_clip(tmp_path / name, walk(), "-g", 1, *options, *COMPRESSED)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size * 6 // 10])
    with pytest.raises(UserError, match=f"{name} was cut short.* --end") as refusal:
        extracted(clip)
    frames = extracted(clip, end=float(str(refusal.value).split()[-1].rstrip(".")))[1]
    assert len(frames) >= 5 and psnr(frames[-1], walk()[len(frames) - 1]) > 24


def test_a_text_file_is_no_video(tmp_path):
    (tmp_path / "notes.txt").write_text("A line.\n" * 500)
    with pytest.raises(UserError, match="notes.txt holds no video"):
        Video(tmp_path / "notes.txt")


def test_a_list_of_files_is_not_followed(tmp_path):
    write_clip(tmp_path / "private.mp4", walk())
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    with pytest.raises(UserError, match="list.mp4 cannot be read as a video"):
        Video(tmp_path / "list.mp4")

"""From a video to the stills that are worth posing."""

import cv2
import numpy as np
from PIL import Image

from hires_splat.prepare.bars import picture_within
from hires_splat.prepare.options import FEWEST_STILLS
from hires_splat.prepare.picking import USUAL_COUNT, Candidate, Picker, picked, suited_count
from hires_splat.prepare.stills import Still, StillFiles
from hires_splat.prepare.video import Video
from splat_core.errors import UserError
from splat_core.progress import progress


def extract_frames(video: Video, count: int | None, files: StillFiles, usable: int = USUAL_COUNT) -> list[Still]:
    """Writes them upright and without bars. Their pixels are not resampled."""
    candidates, mean_grey = _look_through(video)
    chosen = picked(candidates, count or suited_count(candidates[-1].travel, candidates[-1].seconds, usable))
    picture = picture_within(mean_grey)
    height, width = video.turn(mean_grey[picture]).shape
    stills = [
        Still(f"{each.number:06d}.png", f"{each.seconds:.2f} s", width, height, video.pixel_aspect) for each in chosen
    ]
    missing = {each.number: still for each, still in zip(chosen, stills, strict=True) if not files.has(still)}
    pictures = progress(video.pictures(set(missing)), "Writing frames", len(missing))
    for still, pixels in zip(missing.values(), pictures, strict=True):
        files.write(still, Image.fromarray(video.turn(pixels[picture])))
    bars = ", after cutting off black bars" * (mean_grey[picture].shape != mean_grey.shape)
    print(f"Picked {len(stills)} frames of {width}x{height}{bars}.")
    return stills


def _look_through(video: Video) -> tuple[list[Candidate], np.ndarray]:
    """The frames that differ, and the mean of all in grey."""
    picker, total, count = Picker(), np.zeros(video.size[::-1], np.float32), 0
    for count, (seconds, grey) in enumerate(progress(video.greys(), "Reading the video", video.frame_count), 1):
        picker.add(count - 1, seconds, grey)
        cv2.accumulate(grey, total)
    if count == 1:
        raise UserError(f"{video.path} is a single picture. Give a video, or the folder that holds your photos.")
    if not picker.candidates:
        raise UserError(f"{video.path} shows only blank frames.")
    if len(picker.candidates) < FEWEST_STILLS:
        raise UserError(
            f"The picture in {video.path} hardly moves in its {count} frames, so it tells nothing of depth. Film while "
            "walking around the subject."
        )
    return picker.candidates, total / count

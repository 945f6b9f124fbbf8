"""What `make` says of its scene at the end."""

from statistics import fmean

import torch

from splat_core.capture.frame import Frame
from splat_core.host.capture import Capture
from splat_core.scoring.alignment import color_matched
from splat_core.scoring.held_width import held_width
from splat_core.scoring.scores import ALIGNED, score_view
from splat_core.stored.scene import StoredScene

_JUDGED_PHOTOS, _SCORED_PHOTOS = 10, 3
_AS_SHARP = 0.7  # Noise and compression, which no scene repeats, keep even a perfect one under 1.


def verdict(scene: StoredScene, capture: Capture, device: torch.device) -> list[str]:
    shown, lines = scene.shown(device), []
    renders, photos = [], []
    for frame in capture.train[len(capture.train) // (2 * _JUDGED_PHOTOS) :: -(-len(capture.train) // _JUDGED_PHOTOS)]:
        photo = frame.read().to(device).over(shown.background)
        view = scene.cameras[frame.name].resized(*frame.size).to(device)
        renders.append(color_matched(shown.draw(view).rgb, photo, torch.ones_like(photo[..., :1])))
        photos.append(photo)
    share = held_width(renders, photos) / max(1.0, capture.record.factor)
    if share >= _AS_SHARP:
        lines.append(f"From its own cameras, the scene is about as sharp as the footage (held width {share:.2f}).")
    else:
        lines.append(f"From its own cameras, the scene is like the footage at {share:.0%} of its size (held width).")
        lines.append("If it looks soft, more --minutes would help. Things that move, and motion blur, lower this too.")

    if unseen := unseen_frames(capture)[:_SCORED_PHOTOS]:
        scores = [score_view(shown, frame.view().to(device), frame.read().to(device), False).scores for frame in unseen]
        psnr, likeness = (fmean(each[ALIGNED + name] for each in scores) for name in ("psnr", "ssim"))
        lines.append(
            f"On {len(unseen)} frames that it never saw, it scores {psnr:.1f} dB and an SSIM of {likeness:.2f}."
        )
    return lines


def unseen_frames(capture: Capture) -> list[Frame]:
    trained = {frame.name for frame in capture.train}
    return [frame for frame in capture.held_out if frame.name not in trained]

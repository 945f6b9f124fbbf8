"""How a 4x `splatsure` run scores when it is drawn smaller than it was trained."""

from pathlib import Path
from statistics import fmean

import torch
import tyro
from nerfstudio.utils.eval_utils import eval_setup

from splat_core.capture.frame import Frame
from splat_core.drawing.shown import ShownScene
from splat_core.images.resampling import resize
from splat_core.photometric.metrics import psnr

_TRAINED_SCALE = 4


def _scores(scene: ShownScene, frame: Frame, scale: int) -> dict[str, float]:
    device = scene.background.device
    view, large_view = (frame.view(times).to(device) for times in (scale, _TRAINED_SCALE))
    size = view.width, view.height
    truth = resize(frame.read(_TRAINED_SCALE, frame.original).to(device).over(scene.background), size)
    images = {
        "ours": scene.draw(view).rgb,
        "4x, shrunk": resize(scene.draw(large_view).rgb, size),
        "a classic renderer": ShownScene(scene.gaussians, scene.options, scene.background).draw(view).rgb,
    }
    return {name: psnr(image, truth).item() for name, image in images.items()}


@torch.no_grad()
def main(configs: list[Path], /) -> None:
    """Prints raw PSNR against the held-out originals, shrunk to each size.

    Args:
        configs: The config.yml of runs that were trained with --downscale-factor 4.
    """
    for config in configs:
        pipeline = eval_setup(config)[1]
        scene = pipeline.model.shown(pipeline.model.scene())
        for scale in (1, 2, _TRAINED_SCALE):
            views = [_scores(scene, frame, scale) for frame in pipeline.datamanager.capture.held_out]
            means = (f"{name} {fmean(view[name] for view in views):.2f} dB" for name in views[0])
            print(f"{scale}x: {'; '.join(means)}")


if __name__ == "__main__":
    tyro.cli(main)

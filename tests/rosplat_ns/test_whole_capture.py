from dataclasses import replace

import torch

from rosplat_ns import prediction
from splat_core.host.capture import default_parser, load_capture
from splat_core.photometric.metrics import psnr
from splat_core.render import render

CPU = torch.device("cpu")


def small_capture(folder):
    return load_capture(replace(default_parser(folder), downscale_factor=4))


def test_small_neighbourhoods_cover_a_capture_nearly_as_one_pass_does(tiny_capture, monkeypatch):
    capture = small_capture(tiny_capture)

    def worst_psnr():
        scene = prediction.predict_capture(capture.train, capture.points[0], 3000, CPU)
        assert len(scene) <= 3000
        return min(psnr(render(scene, frame.view()).color, frame.read().rgb / 255) for frame in capture.train)

    at_once, seen, predict = worst_psnr(), [], prediction.predict

    def counting(backbone, inputs, **options):
        seen.append(len(inputs.images))
        return predict(backbone, inputs, **options)

    monkeypatch.setattr(prediction, "predict", counting)
    monkeypatch.setattr(prediction, "_GROUP_VIEWS", 7)
    assert worst_psnr() > at_once - 2 > 13 and seen == [7, 7]


def test_photos_from_one_spot_give_no_scene(tiny_capture):
    capture = small_capture(tiny_capture)
    assert prediction.predict_capture(capture.train[:1] * 3, capture.points[0], 100, CPU) is None

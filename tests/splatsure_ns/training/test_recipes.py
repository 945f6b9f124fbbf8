"""What sets each recipe apart, seen in whole runs."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

from splat_core.gaussians import Gaussians
from splat_core.render import RenderOptions, render
from tests.splatsure_ns.runs import configure, prepare, train


def weight_maps(config):
    return np.stack([Image.open(path) for path in sorted(config.get_base_dir().glob("weight_maps/*"))]) / 255


def losses_of_each_step(config):
    trainer, seen = prepare(config), []
    step = trainer.pipeline.get_train_loss_dict

    def recording(**arguments):
        result = step(**arguments)
        seen.append((trainer.pipeline._seen[1].width, set(result[1])))
        return result

    trainer.pipeline.get_train_loss_dict = recording
    trainer.train()
    return trainer.pipeline, seen


def test_the_weight_floor_lifts_the_maps_and_is_earned_by_keeping_to_the_photo(capture_copy, tmp_path):
    blurred = shutil.copytree(capture_copy / "images", tmp_path / "blurred")
    for path in blurred.iterdir():
        Image.open(path).filter(ImageFilter.GaussianBlur(4)).save(path)

    def maps(name, folder, **options):
        config = configure(capture_copy, tmp_path / name, 60, upsampler__name=str(folder), **options)
        train(config)
        return weight_maps(config)

    strict = maps("strict", capture_copy / "images", model__weight_floor=0.0)
    assert strict.min() < 0.1
    np.testing.assert_allclose(maps("asked", blurred, model__weight_floor=0.6), 0.6 + 0.4 * strict, atol=1 / 255)
    assert np.array_equal(maps("repainting", blurred), strict)
    assert maps("faithful", capture_copy / "images").min() > 0.85


def test_srgs_uses_sr_evenly_from_the_first_step(tiny_capture, tmp_path):
    config = configure(tiny_capture, tmp_path, 6, model__recipe="srgs", model__uniform_weight=0.4)
    pipeline, seen = losses_of_each_step(config)
    assert seen == [(96, {"lr_loss", "sr_loss"})] * 6
    assert np.unique(weight_maps(config)) == pytest.approx([0.4])
    assert pipeline.model.num_points == len(pipeline.datamanager.capture.points[0])


def test_mip_splatting_stays_small_and_exports_no_gaussian_finer_than_a_pixel(tiny_capture, tmp_path):
    config = configure(tiny_capture, tmp_path, 6, model__recipe="mip-splatting", upsampler__name="never opened")
    pipeline, seen = losses_of_each_step(config)
    assert seen == [(24, {"lr_loss"})] * 6
    model, views = pipeline.model, pipeline.datamanager.train_views
    model.gauss_params["scales"].data.fill_(-20)
    depths = torch.stack([view.project(model.means)[1] for view in views])
    finest_pixel = depths.where(depths > 0.01, torch.inf).amin(0) / views[0].intrinsics[0, 0]
    assert (model.scales.exp() > 0.9 * 0.2**0.5 * finest_pixel[:, None]).all()


def test_mip_splatting_draws_with_its_2d_filter(tiny_capture, tmp_path):
    pipeline = train(configure(tiny_capture, tmp_path, 6, model__recipe="mip-splatting"))
    model, camera = pipeline.model, pipeline.datamanager.eval_dataset.cameras[:1]
    exported = Gaussians(model.means, model.quats, model.scales.exp(), model.opacities.sigmoid()[:, 0], model.colors)
    expected = render(exported, model.view_of(camera), RenderOptions(antialiased=True, dilation=0.1)).alpha
    torch.testing.assert_close(model.get_outputs_for_camera(camera)["accumulation"], expected, atol=5e-3, rtol=0)

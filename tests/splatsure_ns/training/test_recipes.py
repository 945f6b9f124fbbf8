"""What sets each recipe apart, seen in whole runs."""

import shutil

import numpy as np
import pytest
import torch
from nerfstudio.models.splatfacto import SplatfactoModelConfig
from PIL import Image, ImageFilter

from splat_core.gaussians import Gaussians
from splat_core.render import RenderOptions, render
from splatsure_ns.training.recipes import RECIPES
from tests.splatsure_ns.runs import configure, prepare, train


def weight_maps(config):
    return np.stack([Image.open(path) for path in sorted(config.get_base_dir().glob("weight_maps/*"))]) / 255


def losses_of_each_step(config):
    trainer, seen = prepare(config), []
    step = trainer.pipeline.get_train_loss_dict

    def recording(**arguments):
        result = step(**arguments)
        seen.append((trainer.pipeline.course.step.view.width, set(result[1])))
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


def resolved(capture, folder, **options):
    config = configure(capture, folder, None, **options)
    config.resolve()
    return config


@pytest.mark.parametrize("recipe", ["paper", "srgs", "mip-splatting"])
def test_a_baseline_brings_its_own_settings_and_yields_to_the_user_s(tiny_capture, tmp_path, recipe):
    config = resolved(tiny_capture, tmp_path, model__recipe=recipe)
    model = config.pipeline.model
    assert (model.background_color, model.use_absgrad, config.pipeline.upsampler.selective) == ("black", False, False)
    assert config.max_num_iterations == (6000 if recipe == "paper" else 3000) and model.ssim_lambda == 0.2
    changes = {"model__use_absgrad": True, "upsampler__selective": True, "model__lr_fraction": 1.0}
    config = resolved(tiny_capture, tmp_path, model__recipe=recipe, **changes)
    assert config.pipeline.model.use_absgrad and config.pipeline.upsampler.selective
    assert config.max_num_iterations == 3000


def test_the_default_keeps_splatfacto_s_settings(tiny_capture, tmp_path):
    pipeline, host = resolved(tiny_capture, tmp_path).pipeline, SplatfactoModelConfig()
    names = vars(RECIPES["default"].host_options)
    changed = [name for name in names if getattr(pipeline.model, name) != getattr(host, name)]
    assert changed == ["reset_alpha_every", "ssim_lambda"]
    assert pipeline.upsampler.selective
    assert not resolved(tiny_capture, tmp_path, model__sr_weighting="everywhere").pipeline.upsampler.selective


def test_a_baseline_moves_its_gaussians_in_proportion_to_the_cameras_extent(tiny_capture, tmp_path):
    """Adam's first step is as long as its rate, which a stage this short triples."""
    config = configure(tiny_capture, tmp_path, 1, model__recipe="srgs", datamanager__dataparser__scale_factor=3.0)
    pipeline = train(config)
    capture = pipeline.datamanager.capture
    cameras = np.stack([frame.camera_to_world[:, 3] for frame in capture.train])
    extent = 1.1 * np.linalg.norm(cameras - cameras.mean(0), axis=1).max()
    assert (pipeline.model.means - capture.points[0]).abs().max().item() == pytest.approx(3 * 1.6e-4 * extent, rel=0.01)


@pytest.mark.parametrize("recipe", ["paper", "srgs"])
def test_the_hr_loss_is_the_published_one(tiny_capture, tmp_path, recipe):
    """With the originals for SR images, no SSIM, and a scene made too bright."""
    options = {"model__recipe": recipe, "model__ssim_lambda": 0.0, "upsampler__name": str(tiny_capture / "images")}
    config = configure(tiny_capture, tmp_path, 40, **options)
    pipeline = train(config).train()
    pipeline.model.features_dc.data += 3
    pipeline.datamanager.next_index = lambda _: 2
    losses = pipeline.get_train_loss_dict(39)[1]

    frame, weights = pipeline.datamanager.capture.train[2], weight_maps(config)[2].repeat(4, 0).repeat(4, 1)
    image = render(pipeline.model.scene(), frame.view(4)).color.detach().numpy()
    assert image.max() > 1.1 and (recipe == "srgs" or weights.std() > 0.05)
    image = image.clip(0, 1) if recipe == "paper" else image
    how = Image.Resampling.BICUBIC if recipe == "paper" else Image.Resampling.BOX
    small = np.stack([Image.fromarray(image[..., channel]).resize((24, 16), how) for channel in range(3)], axis=2)
    photo, original = (np.array(Image.open(path)) / 255 for path in (frame.path, frame.original))
    assert losses["lr_loss"].item() == pytest.approx(0.6 * np.abs(small - photo).mean(), rel=1e-4)
    assert losses["sr_loss"].item() == pytest.approx(0.4 * (weights[..., None] * np.abs(image - original)).mean(), 5e-4)


def test_srgs_upscales_every_pixel(tiny_capture, tmp_path):
    options = {"upsampler__kept_weight": 0.3, "upsampler__cache_dir": tmp_path / "cache"}
    pipeline = train(configure(tiny_capture, tmp_path, 1, model__recipe="srgs", **options))
    assert all((pipeline.course.supervision.target(index).weights == 1).all() for index in range(14))


@pytest.mark.parametrize(
    ("recipe", "asked", "on_cuda"),
    [("paper", "auto", "stablesr"), ("default", "stablesr", "stablesr")],
)
def test_the_paper_s_recipe_takes_the_slow_upsampler_unasked(tmp_path, recipe, asked, on_cuda):
    pipeline = configure(tmp_path, tmp_path, model__recipe=recipe, upsampler__name=asked).pipeline
    for device in ("cuda", "cpu"):  # A resumed run resolves again, perhaps elsewhere.
        pipeline.resolve(torch.device(device), 1)
        assert pipeline.upsampler.name == on_cuda

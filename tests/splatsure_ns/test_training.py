"""Whole runs, in this process."""

import re
import shutil

import numpy as np
import pytest
import torch
from nerfstudio.data.scene_box import OrientedBox
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

from splat_core.scenes.sample import write_sample_capture
from tests.rosplat_ns.runs import reopen
from tests.splat_core.capture.editing import add_masks, transforms, write_blender
from tests.splatsure_ns.runs import configure, prepare, same_gaussians, scores, train


def test_true_photos_as_the_upsampler_clearly_beat_no_sr(tmp_path):
    capture = tmp_path / "capture"
    write_sample_capture(capture, views=17, width=160, height=112)
    oracle = scores(configure(capture, tmp_path / "oracle", 700, upsampler__name=str(capture / "images")))
    none = scores(configure(capture, tmp_path / "none", 700, model__sr_weighting="none"))
    assert (oracle["width"], oracle["scale"], oracle["at_input_size"]) == (160, 4, 0)
    assert oracle["psnr"] > none["psnr"] + 0.5
    assert oracle["ssim"] > none["ssim"] + 0.03


def test_training_never_reads_the_originals_and_metrics_say_their_size(tiny_capture, capture_copy, tmp_path):
    shutil.rmtree(capture_copy / "images")
    with_originals, without = (train(configure(data, tmp_path / "out")) for data in (tiny_capture, capture_copy))
    assert same_gaussians(with_originals, without)
    metrics = without.get_average_eval_image_metrics()
    assert (metrics["width"], metrics["at_input_size"]) == (24, 1)


@pytest.mark.parametrize("scale", [2, 3, 8])
def test_other_scales(tiny_capture, tmp_path, scale):
    pipeline = train(configure(tiny_capture, tmp_path, 10, datamanager__scale=scale, model__start="points"))
    outputs = pipeline.model.get_outputs_for_camera(pipeline.datamanager.eval_dataset.cameras[:1])
    assert {outputs[name].shape[:2] for name in outputs} == {(16 * scale, 24 * scale)}
    assert pipeline.get_average_eval_image_metrics()["scale"] == min(scale, 4)


def test_weight_maps_are_kept_and_shown_with_their_floor_and_crop_once_they_exist(tiny_capture, tmp_path):
    config = configure(tiny_capture, tmp_path, 60, model__weight_floor=0.6)
    trainer = prepare(config)
    model, camera = trainer.pipeline.model, trainer.pipeline.datamanager.eval_dataset.cameras[:1]
    assert not {"fidelity", "sr_weight"} & set(model.get_outputs_for_camera(camera))
    trainer.train()
    assert len(list((config.get_base_dir() / "weight_maps").iterdir())) == 14
    model = reopen(config).model
    outputs = model.get_outputs_for_camera(camera)
    assert outputs["fidelity"].max() > 0.8
    torch.testing.assert_close(outputs["sr_weight"], 1 - 0.4 * outputs["fidelity"])
    nowhere = model.get_outputs_for_camera(camera, OrientedBox.from_params((50.0,) * 3, (0.0,) * 3, (1.0,) * 3))
    assert not nowhere["fidelity"].any() and (nowhere["sr_weight"] == 1).all()


@pytest.mark.parametrize(
    ("limit", "width", "scale"), [(384, 96, 4), (383, 96, 3), (200, 96, 2), (100, 96, 1), (72, 72, 1)]
)
def test_with_no_factor_real_pixels_come_before_the_scale(tiny_capture, tmp_path, capsys, limit, width, scale):
    options = {"datamanager__dataparser__downscale_factor": None, "datamanager__max_target_side": limit}
    config = configure(tiny_capture, tmp_path, 4, model__start="points", **options)
    train(config)
    said, manager = capsys.readouterr().out, reopen(config).datamanager
    assert (manager.capture.train[0].size[0], int(manager.eval_dataset.cameras.width[0])) == (width, width * scale)
    assert ("Upsampler:" in said, f"The scale is {scale}, not 4" in said) == (scale > 1, scale < 4)


def test_mixed_precision_scales_no_gradient(tiny_capture, tmp_path):
    config = configure(tiny_capture, tmp_path)
    config.mixed_precision = config.use_grad_scaler = True
    assert not prepare(config).use_grad_scaler


def test_a_run_says_early_how_long_it_will_take(tiny_capture, tmp_path, capsys):
    train(configure(tiny_capture, tmp_path))
    said = capsys.readouterr().out
    assert len(re.findall(r"will take roughly \d+ \w+, plus the upsampler's time", said.split("Scoring")[0])) == 1


@pytest.mark.parametrize(
    ("limit", "ways_out"),
    [
        ({"datamanager__max_views": 16}, [{"datamanager__max_views": 17}]),
        (
            {"datamanager__max_megapixels": 0.005},
            [{"datamanager__max_megapixels": 0.01}, {"datamanager__dataparser__downscale_factor": 8}],
        ),
    ],
)
def test_each_way_past_a_limit_works(tiny_capture, tmp_path, limit, ways_out):
    with pytest.raises(SystemExit, match="over the limit"):
        prepare(configure(tiny_capture, tmp_path, **limit))
    assert all(prepare(configure(tiny_capture, tmp_path, **limit | way)).pipeline for way in ways_out)


def test_repainting_a_masked_area_changes_nothing(capture_copy, tmp_path):
    add_masks(capture_copy, 40)
    with transforms(capture_copy) as content:
        content["k1"] = 0.1
    before = train(configure(capture_copy, tmp_path / "before"))
    for path in (capture_copy / "images_4").iterdir():
        image = Image.open(path)
        image.paste((255, 0, 255), (0, 0, 10, 16))
        image.save(path)
    assert same_gaussians(before, train(configure(capture_copy, tmp_path / "after")))


def test_transparent_photos_with_no_points_train_a_transparent_scene(capture_copy, tmp_path):
    write_blender(capture_copy)
    for path in (capture_copy / "images").iterdir():
        Image.fromarray(np.dstack([np.array(Image.open(path)), np.full((64, 96), 100, np.uint8)])).save(path)
    options = {"datamanager__dataparser__downscale_factor": None, "datamanager__scale": 2, "model__num_random": 3000}
    pipeline = train(configure(capture_copy, tmp_path, 600, model__lr_fraction=0.9, **options))
    outputs = pipeline.model.get_outputs_for_camera(pipeline.datamanager.train_dataset.cameras[:1])
    assert pipeline.model.get_rgba_image(outputs)[..., 3].mean() == pytest.approx(100 / 255, abs=0.1)


def test_splatfactos_options_take_effect(tiny_capture, tmp_path):
    options = {"camera_optimizer__mode": "SO3xR3", "use_bilateral_grid": True, "rasterize_mode": "antialiased"}
    options |= {"background_color": "white", "color_corrected_metrics": True, "use_scale_regularization": True}
    options |= {"sh_degree": 0, "use_absgrad": False, "start": "points"}  # A predicted start is opaque in any mode.
    trainer = prepare(configure(tiny_capture, tmp_path, 40, **{f"model__{k}": v for k, v in options.items()}))
    model, camera = trainer.pipeline.model, trainer.pipeline.datamanager.eval_dataset.cameras[:1]
    grids = model.bil_grids.grids.detach().clone()
    trainer.train()
    assert model.camera_optimizer.pose_adjustment.any() and not torch.equal(model.bil_grids.grids, grids)
    assert "cc_psnr" in trainer.pipeline.get_average_eval_image_metrics()

    nowhere = OrientedBox.from_params((50.0,) * 3, (0.0,) * 3, (1.0,) * 3)
    assert (model.get_outputs_for_camera(camera, nowhere)["rgb"] == 1).all()
    antialiased = model.get_outputs_for_camera(camera)["accumulation"]
    model.config.rasterize_mode = "classic"
    assert antialiased.sum() < model.get_outputs_for_camera(camera)["accumulation"].sum()


def test_the_gaussian_budget_holds(tiny_capture, tmp_path):
    options = {"model__refine_every": 10, "model__sr_weighting": "none", "model__densify_grad_thresh": 0.0}
    assert (
        500 < train(configure(tiny_capture, tmp_path, 60, model__max_gaussians=600, **options)).model.num_points <= 600
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model__num_downscales": 2}, "num-downscales 2 is not supported"),
        ({"model__sh_degree": 4}, "sh-degree must be 0 to 3"),
        ({"model__sr_weight": 2.0}, "sr-weight must be from 0 to 1"),
        ({"datamanager__scale": 16}, "scale must be 1 to 8"),
        ({"datamanager__max_views": 10}, "17 photos, over the limit of 10.*max-views"),
        ({"datamanager__max_megapixels": 0.001}, "96x64, over the limit.*max-megapixels"),
        ({"upsampler__name": "missing.pth"}, "missing.pth.*builtin"),
        ({"upsampler__name": "stablesr"}, "builtin"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tiny_capture, tmp_path, options, message):
    with pytest.raises(SystemExit, match=f"(?s){message}"):
        train(configure(tiny_capture, tmp_path, steps=10**6, **options))
    assert not list(tmp_path.rglob("*.ckpt"))


def test_several_devices_are_refused(tiny_capture, tmp_path):
    config = configure(tiny_capture, tmp_path)
    config.machine.num_devices = 2
    with pytest.raises(SystemExit, match="one device"):
        config.save_config()


def test_a_small_memory_budget_changes_nothing(tiny_capture, tmp_path):
    roomy = train(configure(tiny_capture, tmp_path / "roomy"))
    tight = train(configure(tiny_capture, tmp_path / "tight", datamanager__cache_gigabytes=5e-5))
    assert same_gaussians(roomy, tight)
    assert 0 <= tight.datamanager.cache.free_bytes < 5e4 < 4e9 - roomy.datamanager.cache.free_bytes


class ReadsBack(TorchDispatchMode):
    """Notes the operations for which a GPU would have to stop and answer."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(function.tags):
            self.seen.append(str(function))
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("step", [102, 222], ids=["LR", "HR"])
def test_a_step_reads_no_value_back_from_a_tensor(tiny_capture, tmp_path, step):
    trainer = prepare(configure(tiny_capture, tmp_path, 240, model__lr_fraction=0.5, model__stop_split_at=30_000))
    trainer.train()
    if step < 120:
        trainer.pipeline.course.supervision = None
    with ReadsBack() as mode:
        sum(trainer.pipeline.get_train_loss_dict(step)[1].values()).backward()
        trainer.pipeline.course.after_step(step)
    assert mode.seen == []

from dataclasses import replace

import pytest
import torch

from splat_core.geometry.transform import transform_gaussians
from splat_core.photometric.metrics import psnr
from splat_core.ply import write_ply
from splat_core.render import render
from tests.splat_core.capture.editing import transforms
from tests.splatsure_ns.runs import configure, scores, train


@pytest.fixture(scope="module")
def earlier(tiny_capture, tmp_path_factory):
    config = configure(tiny_capture, tmp_path_factory.mktemp("earlier"), 200, model__lr_fraction=1.0)
    return config.get_base_dir(), train(config)


def test_rosplats_start_beats_the_sparse_points_and_does_not_need_them(capture_copy, tmp_path):
    def psnr_of(name, **options):
        return scores(configure(capture_copy, tmp_path / name, 20, model__lr_fraction=1.0, **options))["psnr"]

    from_points, predicted = psnr_of("points", model__start="points"), psnr_of("predicted")
    with transforms(capture_copy) as content:
        del content["ply_file_path"]
    assert min(predicted, psnr_of("no points")) > from_points + 1


@pytest.mark.parametrize("kind", ["run", "config", "ply"])
def test_a_users_scene_arrives_whole_in_this_runs_frame(tiny_capture, tmp_path, earlier, kind):
    run, source = earlier
    scene = source.model.scene().map(torch.Tensor.detach)
    write_ply(
        tmp_path / "scene.ply", transform_gaussians(scene, source.datamanager.capture.record.placement.way_back())
    )
    start = {"run": run, "config": run / "config.yml", "ply": tmp_path / "scene.ply"}[kind]
    frame = {"datamanager__dataparser__scale_factor": 2.0, "datamanager__dataparser__orientation_method": "none"}
    pipeline = train(configure(tiny_capture, tmp_path, 0, model__start=str(start), **frame))

    def picture(of):
        return render(of.model.scene(), of.datamanager.train_views[3]).color

    assert pipeline.model.num_points == len(scene) and psnr(picture(pipeline), picture(source)) > 50


def test_a_scene_over_the_budget_is_merged(tiny_capture, tmp_path, earlier):
    pipeline = train(configure(tiny_capture, tmp_path, 0, model__start=str(earlier[0]), model__max_gaussians=300))
    assert 100 < pipeline.model.num_points <= 300


def test_a_start_that_cannot_serve_is_refused(tiny_capture, tmp_path, earlier):
    scene = earlier[1].model.scene().map(torch.Tensor.detach)
    scene = replace(scene, means=scene.means[torch.randperm(len(scene))])
    write_ply(tmp_path / "other.ply", scene)
    for start, message in [
        ("other.ply", "does not line up"),
        ("gone.ply", "gone.ply does not exist"),
        (".", "no checkpoint"),
    ]:
        with pytest.raises(SystemExit, match=message):
            train(configure(tiny_capture, tmp_path / "out", 1, model__start=str(tmp_path / start)))

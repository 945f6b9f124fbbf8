"""`hires-splat score`, called in this process. tests/commands has the installed command beside ns-eval."""

import gzip
import json
import shutil
import sys

import numpy as np
import pytest
import torch
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from PIL import Image
from scipy.spatial.transform import Rotation
from skimage.metrics import peak_signal_noise_ratio

from hires_splat.command import main
from hires_splat.export.run import export_scene
from rosplat_ns.data.options import InputConfig
from rosplat_ns.predict_command import Predict
from splat_core.geometry.transform import transform_gaussians
from splat_core.ply import read_ply, write_ply
from splat_core.spz.writing import encode_spz
from tests.splat_core.capture.editing import write_blender
from tests.splatsure_ns.runs import configure, train


@pytest.fixture(scope="module")
def trained(tiny_capture, tmp_path_factory):
    """The run's folder and its pipeline. From points, since a predicted start would hide all of the background."""
    options = {"model__background_color": "black", "model__start": "points"}
    config = configure(tiny_capture, tmp_path_factory.mktemp("run"), 150, **options)
    pipeline = train(config)
    return config.get_base_dir(), pipeline


@pytest.fixture(scope="module")
def expected(trained):
    metrics = trained[1].get_average_eval_image_metrics()
    return pytest.approx({name: metrics[name] for name in ("psnr", "ssim", "aligned_psnr", "aligned_ssim")}, abs=0.02)


@pytest.fixture
def score(monkeypatch, tmp_path):
    def call(*words):
        path = tmp_path / "scores" / "a.json"
        monkeypatch.setattr(sys, "argv", ["hires-splat", "score", "--no-lpips", "--json", *map(str, (path, *words))])
        main()
        return json.loads(path.read_text(), parse_constant=pytest.fail)

    return call


@pytest.fixture
def export(trained, tmp_path):
    """Writes the scene after a similarity from the capture's coordinates, or else as ns-export would."""

    def write(similarity=None):
        scene, placement = trained[1].model.scene(), trained[1].datamanager.capture.record.placement
        if similarity is not None:
            scene = transform_gaussians(scene, torch.from_numpy(similarity) @ placement.way_back())
        write_ply(tmp_path / "scene.ply", scene)
        return tmp_path / "scene.ply"

    return write


def some_motion(scale=1.0):
    matrix = np.eye(4)
    matrix[:3] = scale * np.hstack([Rotation.from_rotvec([1.0, -2, 0.5]).as_matrix(), [[3], [1], [-2]]])
    return matrix


def edit(capture, change):
    path = capture / "transforms.json"
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def test_a_moved_run_on_a_moved_capture_scores_as_eval_does(score, trained, expected, capture_copy, tmp_path):
    run = shutil.copytree(trained[0], tmp_path / "elsewhere")
    (trained[0] / "nerfstudio_models").rename(trained[0] / "hidden")
    try:
        assert score(run, capture_copy)["results"] == expected
    finally:
        (trained[0] / "hidden").rename(trained[0] / "nerfstudio_models")


def test_a_run_keeps_its_split_and_takes_the_size_asked_for(score, trained, capture_copy):
    edit(capture_copy, lambda content: content | {"frames": content["frames"][1:]})
    views = score(trained[0] / "config.yml", capture_copy, "--downscale-factor", 2)["views"]
    assert [(view["name"][-4:], view["width"]) for view in views] == [("0008", 48), ("0016", 48)]


def test_a_capture_with_only_small_photos_is_scored_on_those(score, trained, export, capture_copy, monkeypatch):
    """A run knows the size that it was trained at, and the photos' exposures. A PLY file knows neither."""
    shutil.rmtree(capture_copy / "images")
    of_run, of_file = (score(scene, capture_copy) for scene in (trained[0], export()))
    assert of_run["views"][0]["width"] == 24 and of_run["results"]["psnr"] > of_file["results"]["psnr"] + 1
    monkeypatch.setattr("splat_core.drawing.trained.TrainedScene._coarseness", lambda *_: 1.0)
    monkeypatch.setattr("splat_core.drawing.trained.FreeExposure.at", lambda *_: None)
    assert of_file["results"] == pytest.approx(score(trained[0], capture_copy)["results"], abs=0.02)


@pytest.mark.parametrize("frame", ["nerfstudio's", "the capture's", "the capture's original"])
def test_a_ply_file_s_frame_is_found(score, export, expected, capture_copy, capsys, frame):
    edit(capture_copy, lambda content: content | {"applied_transform": some_motion()[:3].tolist()})
    similarity = {"the capture's": np.eye(4), "the capture's original": np.linalg.inv(some_motion())}.get(frame)
    assert score(export(similarity), capture_copy)["results"] == expected
    assert f"in {frame} coordinates" in capsys.readouterr().err


def test_an_unknown_frame_is_refused_until_it_is_given(score, export, expected, tiny_capture, tmp_path, capsys):
    path = export(some_motion(0.3))
    with pytest.raises(SystemExit, match="scene.ply does not line up with the photos .* --transform"):
        score(path, tiny_capture)
    (tmp_path / "t.json").write_text(json.dumps({"transform": some_motion()[:3].tolist(), "scale": 0.3}))
    assert score(path, tiny_capture, "--transform", tmp_path / "t.json")["results"] == expected
    assert score(path, tiny_capture, "--frame", "capture")["results"]["psnr"] < 12
    assert capsys.readouterr().err.count("Warning: it does not line up") == 1


def test_a_frame_that_nearly_fits_is_refused_too(score, export, trained, tiny_capture):
    shift = np.eye(4)
    shift[:3, 3] = 0.05 / trained[1].datamanager.capture.record.placement.scale
    with pytest.raises(SystemExit, match="does not line up"):
        score(export(shift), tiny_capture)


def test_the_table_and_the_pictures_show_what_the_json_says(score, export, tiny_capture, tmp_path, capsys):
    report = score(export(), tiny_capture, "--pictures", tmp_path / "pairs", "--eval-interval", 10)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[0] for row in rows] == ["images/frame_0000", "images/frame_0010", "Mean"]
    for view, row, path in zip(report["views"], rows[:2], sorted((tmp_path / "pairs/truth").iterdir()), strict=True):
        truth = np.array(Image.open(tiny_capture / f"{view['name']}.png"))
        assert np.array_equal(Image.open(path), truth)
        for kind, name, cell in (("aligned", "aligned_psnr", row[2]), ("raw", "psnr", row[4])):
            image = np.array(Image.open(tmp_path / "pairs" / kind / path.name))
            assert peak_signal_noise_ratio(truth, image) == pytest.approx(view[name], abs=0.02)
            assert cell == f"{view[name]:.2f}"


def test_a_run_over_random_colours_and_its_file_score_alike_over_grey(score, tiny_capture, tmp_path):
    pipeline = train(config := configure(tiny_capture, tmp_path, 1))
    write_ply(tmp_path / "a.ply", pipeline.model.scene())
    of_file = score(tmp_path / "a.ply", tiny_capture, "--background", "grey", "--frame", "nerfstudio")
    of_run = score(config.get_base_dir(), tiny_capture)
    assert of_run["background"] == [38, 42, 55] and of_run["results"] == pytest.approx(of_file["results"], abs=0.02)


def test_a_run_is_not_scored_on_what_it_trained_on(score, tiny_capture, tmp_path):
    train(config := configure(tiny_capture, tmp_path, 0, datamanager__dataparser__eval_mode="all"))
    with pytest.raises(SystemExit, match="holds no photo out"):
        score(config.get_base_dir(), tiny_capture)


def scored_names(report):
    return [view["name"].removeprefix("images/frame_") for view in report["views"]]


def renamed(capture):
    for path in capture.glob("images*/*"):
        path.rename(path.with_name(f"new {path.name}"))
    edit(capture, lambda content: json.loads(json.dumps(content).replace("frame_", "new frame_")))


def converted(capture):
    for path in capture.glob("images/*"):
        Image.open(path).save(path, compress_level=9)


@pytest.fixture(scope="module")
def other_split(tiny_capture, tmp_path_factory):
    """A run that holds out photos 0 and 10 alone, beside its exports."""
    config = configure(tiny_capture, tmp_path_factory.mktemp("other"), 0, datamanager__dataparser__eval_interval=10)
    train(config)
    export_scene(run := config.get_base_dir(), [run / "scene.ply", run / "scene.spz"])
    return run


@pytest.mark.parametrize(("name", "change"), [("scene.ply", renamed), ("scene.spz", converted)])
def test_a_file_is_not_scored_on_the_photos_that_it_was_made_from(score, other_split, capture_copy, name, change):
    change(capture_copy)
    (view,) = score(other_split / name, capture_copy)["views"]
    assert view["name"].endswith("frame_0000") and b"frame" not in (other_split / name).read_bytes()


def test_a_name_alone_does_not_count_against_a_photo(score, other_split, capture_copy):
    """Photo 10, which the scene has never seen, takes the name of photo 8."""
    for folder in capture_copy.glob("images*"):
        (folder / "frame_0010.png").replace(folder / "frame_0008.png")

    def change(content):
        content["frames"][8]["transform_matrix"] = content["frames"].pop(10)["transform_matrix"]
        return content

    edit(capture_copy, change)
    assert scored_names(score(other_split / "scene.ply", capture_copy)) == ["0000", "0008"]


def test_a_run_answers_for_the_photos_of_its_start(score, other_split, tiny_capture, tmp_path, capsys):
    train(config := configure(tiny_capture, tmp_path, 0, model__start=str(other_split / "scene.spz")))
    assert scored_names(score(config.get_base_dir(), tiny_capture)) == ["0000"]
    assert "2 held-out photos went into the scene that this run started from" in capsys.readouterr().err


def test_a_prediction_from_every_photo_is_refused(score, tiny_capture, tmp_path):
    Predict(tiny_capture, tmp_path / "a.ply", InputConfig(views=17, pixels=48 * 32), device="cpu").run()
    with pytest.raises(SystemExit, match="a.ply holds no photo out"):
        score(tmp_path / "a.ply", tiny_capture)


def test_an_export_is_scored_in_its_own_mode_and_over_its_own_background(score, trained, tiny_capture, tmp_path):
    config = shutil.copytree(trained[0], tmp_path / "run") / "config.yml"
    text = config.read_text().replace("rasterize_mode: classic", "rasterize_mode: antialiased")
    config.write_text(text.replace("background_color: black", "background_color: white"))
    export_scene(config, [tmp_path / "a.ply"])
    write_ply(tmp_path / "bare.ply", read_ply(tmp_path / "a.ply"))
    told = score(tmp_path / "bare.ply", tiny_capture, "--antialiased", "--background", "white")
    assert score(tmp_path / "a.ply", tiny_capture)["results"] == pytest.approx(told["results"], abs=1e-3)


@pytest.mark.parametrize("signs", [(1, 1, 1, 1), (1, -1, -1, 1)], ids=["as SuperSplat writes", "as Niantic does"])
def test_another_tool_s_spz_is_placed_in_either_axes(score, export, expected, tiny_capture, tmp_path, signs):
    content = encode_spz(read_ply(export(np.diag(signs).astype(float))), antialiased=False)
    (tmp_path / "a.spz").write_bytes(gzip.compress(gzip.decompress(content)))
    found = score(tmp_path / "a.spz", tiny_capture)["results"]["aligned_psnr"]
    assert found == pytest.approx(expected.expected["aligned_psnr"], abs=0.2)


@pytest.mark.parametrize("place", ["extra", "dataparser"])
def test_a_run_s_config_is_not_executed(score, trained, expected, tiny_capture, tmp_path, place):
    config = shutil.copytree(trained[0], tmp_path / "run") / "config.yml"
    call = f"!!python/object/apply:os.mkdir ['{tmp_path / 'made'}']"
    text = config.read_text()
    config.write_text(f"{text}extra: {call}\n" if place == "extra" else text.replace("mask_color: null", f"a: {call}"))
    assert score(config, tiny_capture)["results"] == expected and not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "options",
    [{"model__recipe": "mip-splatting"}, {"datamanager__dataparser": BlenderDataParserConfig(scale_factor=0.5)}],
    ids=["mip", "blender"],
)
def test_a_run_is_drawn_and_read_with_its_own_options(score, capture_copy, tmp_path, options):
    write_blender(capture_copy)
    pipeline = train(
        config := configure(capture_copy, tmp_path, 5, model__start="points", model__num_random=500, **options)
    )
    metrics, found = pipeline.get_average_eval_image_metrics(), score(config.get_base_dir(), capture_copy)["results"]
    assert found == pytest.approx({name: metrics[name] for name in found}, abs=1e-3)


def test_only_its_own_report_is_replaced_unasked(score, export, tiny_capture, tmp_path):
    (theirs := tmp_path / "ns-eval.json").write_text(json.dumps({"results": {"aligned_psnr": 20}}, indent=2))
    with pytest.raises(SystemExit, match="ns-eval.json exists"):
        score(export(), tiny_capture, "--json", theirs)
    score(export(), tiny_capture, "--eval-interval", 99)
    score(export(), tiny_capture, "--eval-interval", 99, "--json", theirs, "--overwrite")
    assert "views" in json.loads(theirs.read_text())


def test_one_missing_original_does_not_change_the_size(score, trained, capture_copy):
    (capture_copy / "images/frame_0008.png").unlink()
    views = score(trained[0], capture_copy)["views"]
    assert [view["width"] for view in views] == [96, 96]


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda text: text.replace("splat_core", "other_plugin"), "ns-export"), (lambda text: text[:300], "is damaged")],
)
def test_a_foreign_or_cut_config_gets_one_message(score, trained, tiny_capture, tmp_path, change, message):
    config = shutil.copytree(trained[0], tmp_path / "run") / "config.yml"
    config.write_text(change(config.read_text()))
    with pytest.raises(SystemExit, match=message):
        score(config.parent, tiny_capture)


def test_the_background_and_the_mode_can_be_set(score, export, tiny_capture):
    choices = [], ["--background", "white"], ["--antialiased"]
    plain, *others = ([view["psnr"] for view in score(export(), tiny_capture, *words)["views"]] for words in choices)
    assert all(np.abs(np.subtract(plain, other)).mean() > 1e-3 for other in others)  # Gains and losses may cancel.


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("missing.ply CAPTURE", "missing.ply does not exist"),
        ("CAPTURE PLY", "is not a run"),
        ("PLY RUN", "holds no transforms.json"),
        ("CAPTURE/sparse_pc.ply CAPTURE", "is not a 3D Gaussian splat"),
        ("RUN CAPTURE --frame capture", "--frame is for PLY files"),
        ("PLY CAPTURE --downscale-factor 0", "at least 1"),
        ("PLY CAPTURE --downscale-factor 20", "under 11 px"),
        ("PLY CAPTURE --json CAPTURE/transforms.json", "transforms.json is an input"),
        ("PLY CAPTURE --pictures CAPTURE", "new or empty"),
        ("PLY CAPTURE --transform CAPTURE/transforms.json", "must hold a 3x4"),
    ],
)
def test_mistakes_get_one_message(score, trained, export, capture_copy, words, message):
    paths = {"CAPTURE": capture_copy, "RUN": trained[0], "PLY": export()}
    parts = [word.partition("/") for word in words.split()]
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        score(*(paths[head] / tail if head in paths else head for head, _, tail in parts))


def test_a_run_is_not_scored_on_another_capture(score, trained, capture_copy):
    for path in (capture_copy / "images_4").iterdir():
        Image.open(path).point(lambda value: 255 - value).save(path)
    with pytest.raises(SystemExit, match="is not the capture that this run was trained on"):
        score(trained[0], capture_copy)

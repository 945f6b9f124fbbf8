"""`ns-train rosplat` on chunks and on a folder of captures, in one process and in two."""

import json
import multiprocessing
import os
import pickle
import re
import shutil
import signal
import socket

import pytest
import torch
import torch.distributed as dist

from rosplat_ns.data.stream import SampleStream
from tests.rosplat_ns.runs import FLAT, WALL, configure, reopen, saved, train
from tests.rosplat_ns.wall import clip, write_chunks, write_data_set
from tests.splatsure_ns.runs import during_step


@pytest.fixture(scope="module")
def chunks(tmp_path_factory):
    return write_data_set(tmp_path_factory.mktemp("data") / "clips")


def test_training_on_chunks_improves_the_scenes_of_an_evaluation_index(chunks, tmp_path):
    index = {
        "test0": {"context": [0, 9], "target": [3, 4, 5]},
        "test1": None,
        "test2": {"context": [2, 2], "target": [3]},
    }
    (tmp_path / "index.json").write_text(json.dumps(index))
    scores = []
    for steps in (0, 20):
        config = configure(
            chunks,
            tmp_path / str(steps),
            steps,
            f"{WALL} --pipeline.datamanager.chunks.evaluation-index {tmp_path}/index.json",
        )
        train(config)
        scores.append(reopen(config).get_average_eval_image_metrics())
    assert (scores[1]["scenes_scored"], scores[1]["scenes_skipped"]) == (1, 1)
    for name in ("scenes_psnr", "psnr", "psnr_nearest"):
        assert scores[1][name] > scores[0][name] + 3


def test_the_default_length_suits_the_device_and_backbone(chunks, capture, tmp_path):
    for name in "ab":
        shutil.copytree(capture, tmp_path / "captures" / name)
    for data in (chunks, tmp_path / "captures"):
        small, large = (configure(data, tmp_path, None, options).max_num_iterations for options in ("", FLAT))
        assert 0 < large < small <= 100


def test_a_resumed_run_ends_where_an_unbroken_one_does(chunks, tmp_path):
    whole = configure(chunks, tmp_path / "whole", 5, f"{WALL} --steps-per-save 2 --save-only-latest-checkpoint False")
    train(whole)
    resumed = configure(
        chunks,
        tmp_path / "resumed",
        5,
        f"{WALL} --load-dir {whole.get_checkpoint_dir()} --load-step 2 --pipeline.datamanager.sampling.workers 1",
    )
    train(resumed)
    torch.testing.assert_close(saved(resumed), saved(whole), rtol=0, atol=0)


def test_a_folder_of_captures_holds_whole_captures_out(capture, tmp_path):
    for name in ("a", "b", "deeper/c"):
        shutil.copytree(capture, tmp_path / "captures" / name)
    config = configure(tmp_path / "captures", tmp_path / "out", 2, FLAT)
    train(config)
    pipeline = reopen(config)
    collection, metrics = pipeline.datamanager.collection, pipeline.get_average_eval_image_metrics()
    assert [[name[-1] for name in names] for names in (collection.held_out, [g[0] for g in collection.groups])] == [
        ["a"],
        ["b", "c"],
    ]
    assert metrics["scenes_psnr"] == pytest.approx(metrics["psnr_nearest"])  # The one held-out scene is the one shown.

    stream = SampleStream(collection, config.pipeline.datamanager.sampling, seed=0)
    assert stream[3].inputs.images.equal(
        pickle.loads(pickle.dumps(stream))[3].inputs.images
    )  # As a spawned worker gets it.


def test_test_chunks_alone_can_be_scored_but_not_trained_on(chunks, tmp_path):
    shutil.copytree(chunks / "test", tmp_path / "data" / "test")
    metrics = train(configure(tmp_path / "data", tmp_path / "none", 0, WALL)).pipeline.get_average_eval_image_metrics()
    assert metrics["scenes_scored"] == 3
    with pytest.raises(SystemExit, match="no training chunks"):
        train(configure(tmp_path / "data", tmp_path / "some", 1, WALL))


def _train_as_rank(rank, config, rendezvous, signals=()):
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # Loopback.
    dist.init_process_group("gloo", init_method=f"file://{rendezvous}", rank=rank, world_size=2)
    trainer = config.setup(local_rank=0, world_size=2)
    trainer.setup()
    during_step(trainer, 1, lambda: [signal.raise_signal(number) for number in signals])
    trainer.train()
    torch.save(trainer.pipeline.model.backbone.state_dict(), rendezvous.with_name(f"rank{rank}.pt"))
    dist.destroy_process_group()


def test_two_processes_train_as_one_does_on_the_combined_batch(capture, tmp_path):
    def with_batch(size, name):
        config = configure(capture, tmp_path / name, 3)
        config.pipeline.datamanager.sampling.batch_size, config.pipeline.keep_better = size, False
        # Adam would blow rounding errors up wherever a gradient is nearly zero, and hide a wrong gradient scale.
        config.optimizers["backbone"]["optimizer"].eps, config.optimizers["backbone"]["optimizer"].lr = 1e-2, 1e-2
        return config

    together, context = with_batch(2, "together"), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.rosplat_ns.runs"])  # One import of nerfstudio for both.
    processes = [
        context.Process(target=_train_as_rank, args=(rank, together, tmp_path / "meet"), daemon=True) for rank in (0, 1)
    ]
    for process in processes:
        process.start()
    combined, half = (train(with_batch(size, str(size))).pipeline.model.backbone.state_dict() for size in (4, 2))
    for process in processes:
        process.join(600)
    assert [process.exitcode for process in processes] == [0, 0]

    def distance(weights):
        return sum((weights[key] - value).square().sum() for key, value in combined.items()).sqrt()

    torch.testing.assert_close(
        torch.load(tmp_path / "rank1.pt", weights_only=True), saved(together, "_model.backbone."), rtol=0, atol=0
    )
    assert distance(saved(together, "_model.backbone.")) < 0.01 * distance(half)


@pytest.mark.parametrize("signals", [([signal.SIGINT, signal.SIGTERM], [signal.SIGINT]), ([], [signal.SIGTERM])])
def test_a_signal_to_any_process_stops_all_after_one_saved_step(chunks, tmp_path, signals):
    """On Ctrl-C every rank gets SIGINT, and then the first gets SIGTERM from the host's launcher."""
    config, context = configure(chunks, tmp_path, 50, WALL), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.rosplat_ns.runs"])
    processes = [
        context.Process(target=_train_as_rank, args=(rank, config, tmp_path / "meet", signals[rank]), daemon=True)
        for rank in (0, 1)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    assert {process.exitcode for process in processes} <= {130, 143}
    assert [path.name for path in config.get_checkpoint_dir().iterdir()] == ["step-000000001.ckpt"]


def spoiled_clips():
    cut, far, bent = (clip(key) for key in ("cut", "far", "bent"))
    cut["images"] = [image[: len(image) // 2] for image in cut["images"]]
    far["cameras"][7, 9], bent["cameras"][7, 6] = 1e12, 40
    return [cut, far, bent]


def test_bad_clips_are_skipped_and_counted(tmp_path, capsys):
    for split in ("train", "test"):
        write_chunks(tmp_path / "data" / split, [[*spoiled_clips(), clip("good")], [clip("lost")]])
        (tmp_path / "data" / split / "000001.torch").write_bytes(b"half")
    config = configure(tmp_path / "data", tmp_path, 5, WALL)
    train(config)
    said = capsys.readouterr().out
    for reason in ("cut/.* cannot be decoded", "far has a camera far", "bent .* no rotation", "000001.torch cannot be"):
        assert re.search(f"Skipping a sample. .*{reason}", said)
    assert "10 unusable samples were skipped" in said  # From each of five places, on to the good one.
    metrics = reopen(config).get_average_eval_image_metrics()
    assert (metrics["scenes_scored"], metrics["scenes_skipped"]) == (1, 4)


def test_a_bad_capture_among_many_is_skipped(capture, tmp_path, capsys):
    for name in "abc":
        shutil.copytree(capture, tmp_path / "captures" / name)
    (tmp_path / "captures/b/transforms.json").write_text("{")
    train(configure(tmp_path / "captures", tmp_path / "out", 8, FLAT))
    assert re.search("Skipping a sample. .*b/transforms.json", capsys.readouterr().out)


def test_a_run_keeps_its_held_out_captures_and_shows_the_first_usable_one(capture, tmp_path):
    for name in "bcdefghijk":
        shutil.copytree(capture, tmp_path / "captures" / name)
    (tmp_path / "captures/b/images/frame_0008.png").write_bytes(b"")
    train(config := configure(tmp_path / "captures", tmp_path / "out", 0, FLAT))
    shutil.rmtree(tmp_path / "captures/d")
    shutil.rmtree(tmp_path / "captures/e")
    shutil.copytree(capture, tmp_path / "captures/a")
    assert [name[-1] for name in reopen(config).datamanager.collection.held_out] == ["j", "b"]

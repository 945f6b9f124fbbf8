"""A step opens no file, whatever the memory budget."""

import threading
from pathlib import Path

import pytest
from PIL import Image

from tests.splatsure_ns.runs import configure, during_step, prepare, same_gaussians, train

STEPS, OPTIONS = 20, {"model__lr_fraction": 0.1, "model__start": "points"}  # Into a second round of the 14 photos.


@pytest.fixture(scope="module")
def roomy(tiny_capture, tmp_path_factory):
    return train(configure(tiny_capture, tmp_path_factory.mktemp("roomy"), STEPS, **OPTIONS))


@pytest.mark.parametrize(("disk_reserve", "source"), [(0, "raw"), (float("inf"), "png")], ids=["spilled", "full disk"])
def test_what_memory_cannot_hold_is_read_ahead(tiny_capture, tmp_path, monkeypatch, roomy, disk_reserve, source):
    opened = []

    def watch(owner, name):
        original = getattr(owner, name)

        def watched(path, *arguments, **options):
            if str(path).endswith((".png", ".raw")):
                opened.append((str(path)[-3:], "images_4" in str(path), threading.current_thread()))
            return original(path, *arguments, **options)

        monkeypatch.setattr(owner, name, watched)

    monkeypatch.setattr("splat_core.files.spill._DISK_RESERVE", disk_reserve)
    trainer = prepare(configure(tiny_capture, tmp_path, STEPS, datamanager__cache_gigabytes=0.0, **OPTIONS))
    during_step(trainer, 2, lambda: [watch(Path, "open"), watch(Image, "open")])
    trainer.train()
    assert {(kind, is_photo) for kind, is_photo, _ in opened} == {("png", True), (source, False)}
    assert threading.main_thread() not in {thread for *_, thread in opened}
    assert same_gaussians(trainer.pipeline, roomy)

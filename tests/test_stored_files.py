"""Files that earlier releases wrote. Never regenerate them.

`make-3` is the folder that `make` left for the stored run of format 3, without that run. `export-4` holds exports of
the stored run of format 4.
"""

import shutil
from pathlib import Path

import pytest

from hires_splat.export.run import export_scene
from hires_splat.make.options import MakeOptions
from hires_splat.make.run import make
from splat_core.errors import UserError
from splat_core.stored.scene import open_scene

FILES, RUNS = Path(__file__).with_name("stored_files"), Path(__file__).with_name("stored_runs")


def run_of(version):
    return RUNS / f"format-{version}/outputs/capture/splatsure/run"


@pytest.mark.parametrize("path", sorted(FILES.glob("*/scene.[ps][lp][yz]")), ids=lambda path: str(path.parts[-2:]))
def test_an_export_opens_as_today_s_does_and_may_be_replaced(path, tmp_path):
    export_scene(run_of(path.parent.name[-1]), [today := shutil.copy(path, tmp_path / path.name)])
    old, new = open_scene(path), open_scene(today)
    assert len(old.gaussians) == pytest.approx(len(new.gaussians), rel=0.1)
    assert old.gaussians.means.median(0).values == pytest.approx(new.gaussians.means.median(0).values, abs=0.15)
    if path != FILES / "make-3/scene.spz":  # It had no comment yet.
        assert old.look == new.look and old.opening.numbers() == pytest.approx(new.opening.numbers(), abs=0.1)
    if path.parent.name != "make-3":
        assert old.sources == new.sources and old.way_back == pytest.approx(new.way_back, abs=0.1)


def test_a_folder_of_make_stays_finished_and_safe_from_fast(tmp_path):
    options = MakeOptions(RUNS / "format-3/capture", shutil.copytree(FILES / "make-3", tmp_path / "out"), steps=60)
    with pytest.raises(UserError, match="holds a trained scene"):
        make(MakeOptions(options.source, options.output, fast=True))
    shutil.copytree(run_of(3), options.output / "runs/splatsure")
    make(options)
    stored = {path.name: path.read_bytes() for path in FILES.glob("make-3/[!.]*")}
    assert len(stored) == 5 and {name: (options.output / name).read_bytes() for name in stored} == stored

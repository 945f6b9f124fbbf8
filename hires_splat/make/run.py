"""The stages of `make`. Each finds out for itself what is left to do."""

import contextlib
import io
import shlex
from collections.abc import Iterator
from pathlib import Path

import torch

from hires_splat.export.run import export_scene
from hires_splat.make.forecast import Workload
from hires_splat.make.options import MakeOptions
from hires_splat.make.results import Results
from hires_splat.make.showing import Showing
from hires_splat.make.training import run_folder, train
from hires_splat.prepare.run import Footage, prepare_capture
from hires_splat.runs import load_run
from hires_splat.workspace import Workspace, claimed
from splat_core.capture.colmap import largest_model
from splat_core.errors import UserError
from splat_core.host.capture import default_parser
from splat_core.host.checkpoints import all_checkpoints
from splat_core.host.forecast import in_words
from splat_core.host.parsers import read_listing
from splat_core.render import check_device

_EXPORTS = ("scene.ply", "scene.spz", "scene.html")
_FLY_THROUGH, _BEFORE_AND_AFTER = "fly-through.mp4", "before-after.jpg"


def make(options: MakeOptions) -> None:
    options.check()
    source, output = options.source, options.output
    footage = None if _has_poses(source) else Footage(source, options)
    if footage is None and (options.start or options.end or options.frames):
        raise UserError(f"--start, --end and --frames are for a video, and {source} is a capture.")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    capture, run = output / "capture" if footage else source, run_folder(options)

    with claimed(output, "make", source.parent if source.suffix.lower() == ".json" else source) as workspace:
        _check_upsampler(options, workspace)
        stages = _announced(options, footage)
        check_device(device)
        if footage:
            next(stages)
            prepare_capture(footage, capture)
        next(stages)
        train(options, capture)
        results = Results(output, workspace, _checkpoints(run)[-1].relative_to(output).as_posix())
        next(stages)
        with results.making(results.due(_EXPORTS)) as drafts, contextlib.redirect_stdout(io.StringIO()):
            export_scene(run, drafts, title=_title(source))
        next(stages)
        _show(results, run, capture, device)

    print(f"\nDone. Open {output / 'scene.html'} in a browser. Beside it:")
    for name in (*_EXPORTS[:2], _FLY_THROUGH, _BEFORE_AND_AFTER):
        print(f"  {name} ({(output / name).stat().st_size / 1e6:.1f} MB)")
    print(f"The run opens with: ns-viewer --load-config {shlex.quote(str(run / 'config.yml'))}")


def _has_poses(source: Path) -> bool:
    if not source.is_dir():
        return source.suffix.lower() == ".json"
    return any((source / name).exists() for name in ("transforms.json", "transforms_train.json")) or bool(
        largest_model(source)
    )


def _title(source: Path) -> str:
    source = source.resolve()
    if source.is_dir():
        return source.name
    return source.parent.name if source.suffix.lower() == ".json" else source.stem


def _checkpoints(run: Path) -> list[Path]:
    return all_checkpoints(run / "nerfstudio_models")


def _check_upsampler(options: MakeOptions, workspace: Workspace) -> None:
    if options.fast:
        return
    earlier = workspace.notes.get("upsampler", options.upsampler)
    if earlier != options.upsampler and _checkpoints(run_folder(options)):
        raise UserError(
            f"{run_folder(options)} was begun with --upsampler {earlier}. Give that again, or remove that folder to "
            "train anew."
        )
    workspace.note(upsampler=options.upsampler)


def _announced(options: MakeOptions, footage: Footage | None) -> Iterator[None]:
    """Prints all stages now, and the next one's heading at each step."""
    work = _workload(options, footage)
    training = "Predict the scene with RoSplat" if options.fast else "Train splatsure"
    stages = {"Find the camera poses": work.posing_seconds()} if footage else {}
    stages |= {
        training: work.training_seconds(options),
        "Export the scene": work.exporting_seconds(),
        "Film it": work.filming_seconds(options),
    }
    lines = [f"[{number}/{len(stages)}] {name}" for number, name in enumerate(stages, 1)]
    print("The stages, and roughly how long each takes from its start:")
    for line, seconds in zip(lines, stages.values(), strict=True):
        print(f"  {line}: {in_words(seconds)}")
    return (print(f"\n{line}", flush=True) for line in lines)


def _workload(options: MakeOptions, footage: Footage | None) -> Workload:
    if footage:
        return Workload(*footage.extent())
    shots = read_listing(default_parser(options.source), "auto").shots
    return Workload(len(shots), shots[0].size)


def _show(results: Results, run: Path, capture: Path, device: torch.device) -> None:
    writers = {_BEFORE_AND_AFTER: Showing.write_before_and_after, _FLY_THROUGH: Showing.write_fly_through}
    if due := results.due(list(writers)):
        showing = Showing(load_run(run, capture, device))
        for name in due:
            with results.making([name]) as (draft,):
                writers[name](showing, draft)

"""The stages of `make`. Each finds out for itself what is left to do."""

import shlex
from functools import partial
from pathlib import Path

import torch

from hires_splat.export.run import export_scene
from hires_splat.make.forecast import Forecast, Workload
from hires_splat.make.options import MakeOptions
from hires_splat.make.results import Results
from hires_splat.make.showing import Showing
from hires_splat.make.training import has_begun_training, newest_checkpoint, run_folder, train, with_upsampler_settled
from hires_splat.make.verdict import verdict
from hires_splat.prepare.run import Footage, prepare_capture
from hires_splat.workspace import Workspace, claimed
from splat_core.capture.colmap import largest_model
from splat_core.device.choice import announced_device
from splat_core.device.memory import on_cpu_if_need_be
from splat_core.errors import UserError
from splat_core.host.capture import Capture, default_parser
from splat_core.host.forecast import in_words
from splat_core.host.parsers import read_listing
from splat_core.host.run_capture import capture_of
from splat_core.stored.run import Run
from splat_core.stored.scene import StoredScene, open_scene

_EXPORTS = ("scene.html", "scene.spz", "scene.ply")
_PICTURES = {"before-after.jpg": Showing.write_before_and_after, "fly-through.mp4": Showing.write_fly_through}
_HELD_OUT_FRAMES, _FEWEST_TO_SPARE = 3, 24
_POSING, _EXPORTING, _FILMING = "Find the camera poses", "Export the scene", "Film it"
_TRAINING = {"splatsure": "Train splatsure", "rosplat": "Predict the scene with RoSplat"}


def make(options: MakeOptions) -> None:
    options.check()
    output, root = options.output, options.source.parent if options.names_transforms else options.source
    footage = None if options.names_transforms or _holds_poses(root) else Footage(root, options)
    capture, run = output / "capture" if footage else options.source, run_folder(options)

    with claimed(output, "make", root) as workspace:
        if options.fast:
            _keep_a_trained_scene(options, workspace)
        options = with_upsampler_settled(options, workspace)
        device = announced_device()
        if footage and not options.steps:
            usable = Forecast(_workload(options, footage), options, device).usable_stills()
            footage.usable_frames = min(footage.usable_frames, usable)
        headings = _announce_stages(options, footage, device)
        if footage:
            print(headings[_POSING], flush=True)
            prepare_capture(footage, capture)

        print(headings[_TRAINING[options.method]], flush=True)
        training = partial(train, options, capture, _held_out_share(footage, capture))
        if options.fast:
            on_cpu_if_need_be(training, device, "the scene")
        else:  # It makes room itself.
            training(device)
        scene, stored = open_scene(run), Run.at(run)
        photos = capture_of(stored, capture)  # A finished run has not looked at them.
        results = Results(output, workspace, stored.checkpoint)

        print(headings[_EXPORTING], flush=True)
        with results.making(results.due(_EXPORTS)) as drafts:
            export_scene(run, drafts, root.resolve().name if root.is_dir() else root.stem, device)

        print(headings[_FILMING], flush=True)
        on_cpu_if_need_be(partial(_film, scene, photos, results), device, "the filming")
        lines = on_cpu_if_need_be(partial(verdict, scene, photos), device, "the scoring")

    print("", *lines, sep="\n")
    print(f"\nDone. Open {output / _EXPORTS[0]} in a browser.")
    for name in (*_EXPORTS, *_PICTURES):
        print(f"  {name} ({(output / name).stat().st_size / 1e6:.1f} MB)")
    print(f"The run opens with: ns-viewer --load-config {shlex.quote(str(run / 'config.yml'))}")


def _film(scene: StoredScene, photos: Capture, results: Results, device: torch.device) -> None:
    showing = Showing(scene, photos, device)
    for name in results.due(list(_PICTURES)):
        with results.making([name]) as (draft,):
            _PICTURES[name](showing, draft)


def _keep_a_trained_scene(options: MakeOptions, workspace: Workspace) -> None:
    """Its files may be all that is left of it."""
    results = Results(options.output, workspace, newest_checkpoint(options))
    if has_begun_training(workspace) and (trained := results.of_another_checkpoint([*_EXPORTS, *_PICTURES])):
        raise UserError(
            f"{options.output} holds a trained scene, which --fast would replace with a rougher one. Name another "
            f"--output, or move these away: {', '.join(path.name for path in trained)}."
        )


def _holds_poses(folder: Path) -> bool:
    listed = any((folder / name).exists() for name in ("transforms.json", "transforms_train.json"))
    return listed or (folder.is_dir() and largest_model(folder) is not None)


def _held_out_share(footage: Footage | None, capture: Path) -> float:
    """A video can spare a few frames, since their neighbours show nearly the same."""
    posed = len(read_listing(default_parser(capture), "auto").shots) if footage and footage.video else 0
    return (_HELD_OUT_FRAMES + 0.5) / posed if posed >= _FEWEST_TO_SPARE else 0.0


def _workload(options: MakeOptions, footage: Footage | None) -> Workload:
    if footage:
        return Workload(*footage.extent())
    shots = read_listing(default_parser(options.source), options.exif).shots
    return Workload(len(shots), shots[0].size)


def _announce_stages(options: MakeOptions, footage: Footage | None, device: torch.device) -> dict[str, str]:
    """Returns each one's heading."""
    forecast = Forecast(_workload(options, footage), options, device)
    stages = {_POSING: forecast.posing()} if footage else {}
    stages[_TRAINING[options.method]] = forecast.training()
    stages |= {_EXPORTING: forecast.exporting(), _FILMING: forecast.filming()}
    numbered = {name: f"[{number}/{len(stages)}] {name}" for number, name in enumerate(stages, 1)}
    print(f"This will take roughly {in_words(sum(stages.values()))}:")
    for name, seconds in stages.items():
        print(f"  {numbered[name]}: {in_words(seconds)}")
    return {name: f"\n{line}" for name, line in numbered.items()}

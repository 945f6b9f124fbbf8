"""The stages of `prepare`. Each keeps its work in the output's scratch folder until the capture is whole."""

import shlex
from dataclasses import asdict
from pathlib import Path

import pycolmap

from hires_splat.prepare.capture import TRANSFORMS, write_capture
from hires_splat.prepare.frames import extract_frames
from hires_splat.prepare.options import FootageOptions, PrepareOptions
from hires_splat.prepare.photos import find_photos, import_photos, usual_size
from hires_splat.prepare.picking import USUAL_COUNT
from hires_splat.prepare.posing import pose
from hires_splat.prepare.report import full_list, require_enough, summary
from hires_splat.prepare.stills import Still, StillFiles
from hires_splat.prepare.video import Video
from hires_splat.workspace import Workspace, claimed
from splat_core.errors import UserError
from splat_core.files.atomic import atomic_write
from splat_core.files.digests import digest, file_sha256
from splat_core.images.resampling import Size
from splat_core.progress import printable

_LEFT_OUT = "left_out.txt"
_ENOUGH_PHOTOS, _ENOUGH_FRAMES = 0.95, 0.8  # A video rolls only gradually, so a second attempt seldom gains.


class Footage:
    """A video or photos, checked as far as a quick look can."""

    def __init__(self, path: Path, options: FootageOptions) -> None:
        options.check_footage(path)
        self.path, self.options = path, options
        self.photos = find_photos(path) if path.is_dir() else []
        self.video = None if self.photos else Video(path, options.start, options.end)
        self.usable_frames = USUAL_COUNT
        """How many of a video's the training that follows can use."""

    def identity(self) -> str:
        """Of the content and the choice from it, wherever the files lie."""
        options = self.options
        return digest(options.start, options.end, options.frames, *map(file_sha256, self.photos or [self.path]))

    def extent(self) -> tuple[int, Size, int]:
        """About how many stills there will be and of what size, and how many frames must be decoded for them."""
        if self.video:
            frames = self.video.frame_count
            return min(frames or USUAL_COUNT, self.options.frames or self.usable_frames), self.video.size, frames
        return len(self.photos), usual_size(self.photos), 0

    def stills(self, files: StillFiles) -> tuple[list[Still], dict[str, str]]:
        """And the photos that cannot be read, with the cause."""
        if self.video:
            return extract_frames(self.video, self.options.frames, files, self.usable_frames), {}
        return import_photos(self.path, self.photos, files)


def prepare(options: PrepareOptions) -> None:
    prepare_capture(Footage(options.source, options), options.output)
    print(f"Train on it with: ns-train splatsure --data {shlex.quote(str(options.output))}")


def prepare_capture(footage: Footage, output: Path) -> None:
    with claimed(output, "prepare", footage.path) as workspace:
        identity = footage.identity()
        is_same = workspace.notes.get("input") == identity
        is_under_way = is_same and workspace.scratch.exists()
        if is_same and (output / TRANSFORMS).exists():
            print(f"{output} is prepared already.")
        elif not is_under_way and ((output / TRANSFORMS).exists() or (output / "images").exists()):
            raise UserError(
                f"{output} holds a capture of another input, or of another --start, --end or --frames, or part of one. "
                "Name a new --output."
            )
        else:
            if not is_under_way:
                workspace.start_over(input=identity)
            _fill(output, footage, workspace)
        workspace.clear_scratch()


def _fill(output: Path, footage: Footage, workspace: Workspace) -> None:
    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
    files, noun = StillFiles(workspace.scratch), "frames" if footage.video else "photos"
    if "stills" not in workspace.notes:
        stills, unreadable = footage.stills(files)
        workspace.note(stills=[asdict(still) for still in stills], unreadable=unreadable)
    stills, unreadable = [Still(**each) for each in workspace.notes["stills"]], workspace.notes["unreadable"]
    for fault in unreadable.values():
        print(f"Left out: {printable(fault)}")
    enough = _ENOUGH_FRAMES if footage.video else _ENOUGH_PHOTOS
    posed = pose(stills, files, enough, needs_depth=footage.options.least_posed > 0)
    require_enough(footage.path, stills, posed, footage.options.least_posed, noun)
    print(summary(stills, posed, noun))
    if listed := full_list(posed, unreadable):
        with atomic_write(output / _LEFT_OUT) as file:
            file.write(listed.encode(errors="replace"))
    write_capture(output, posed.model, stills, files)

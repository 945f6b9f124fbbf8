"""A stored run's capture, in that run's frame and split, wherever the two lie now."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from nerfstudio.configs.dataparser_configs import all_dataparsers

from splat_core.errors import UserError
from splat_core.host.capture import MAX_SIDE, Capture, default_parser, load_capture
from splat_core.host.format_1 import migrated_record
from splat_core.stored.run import CLASS, Run


def capture_of(run: Run, data: Path) -> Capture:
    """At the size of the run's inputs. Another capture is refused."""
    parser, manager = _parser_of(run, data), run.option("pipeline.datamanager", {})
    exif, scale = manager.get("exif", "auto"), manager.get("scale") or 1
    record = run.record or migrated_record(run, parser, manager.get("max_target_side", MAX_SIDE) // scale, exif, scale)
    capture = load_capture(parser, exif=exif, record=record)
    record.check_photos(capture.train, data)
    return capture


def at_factor(capture: Capture, run: Run, data: Path, factor: float) -> Capture:
    parser = _parser_of(run, data)
    parser.downscale_factor = None  # So that the record decides.
    return load_capture(parser, exif=capture.train[0].exif, record=replace(capture.record, factor=factor))


def _parser_of(run: Run, data: Path) -> Any:
    """Only one that is installed as a parser: the run must not choose what is imported."""
    if not isinstance(stored := run.option("pipeline.datamanager.dataparser"), dict):
        return default_parser(data)
    for parser in all_dataparsers.values():
        if stored.get(CLASS) == f"{type(parser).__module__}.{type(parser).__name__}":
            names = {each.name for each in fields(parser)} & stored.keys() - {"_target", "data"}
            return replace(parser, data=data, **{name: stored[name] for name in names})
    raise UserError(f"{run.folder} read its capture with a data parser that is not installed: {stored.get(CLASS)!r}.")

"""The entry point. Each subcommand imports its work only when it runs, so that --help is quick."""

import importlib
import signal
import sys
import warnings
from typing import Any

import tyro

from hires_splat.doctor.options import DoctorOptions
from hires_splat.export.options import ExportOptions
from hires_splat.make.options import MakeOptions
from hires_splat.prepare.options import PrepareOptions
from hires_splat.score.options import ScoreOptions
from splat_core.errors import exit_on_user_error, with_short_option_names

_SUBCOMMANDS: dict[str, Any] = {
    "make": MakeOptions,
    "prepare": PrepareOptions,
    "export": ExportOptions,
    "score": ScoreOptions,
    "doctor": DoctorOptions,
}
"""The work of each is the function of its name in its folder's run.py."""


@exit_on_user_error()
@with_short_option_names()
def main() -> None:
    description = "From a video or photos to Gaussian splats that anyone can open. ns-train has every training option."
    options = tyro.extras.subcommand_cli_from_dict(_SUBCOMMANDS, prog="hires-splat", description=description)
    (name,) = (name for name, kind in _SUBCOMMANDS.items() if type(options) is kind)
    # Of nerfstudio's use of torch, which a user can do nothing about.
    warnings.filterwarnings("ignore", module=r"nerfstudio\.|torch\.jit\.")
    try:
        work = getattr(importlib.import_module(f"hires_splat.{name}.run"), name)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Importing pycolmap makes it print a stack trace.
        work(options)
    except KeyboardInterrupt:
        print("\nInterrupted. What was finished is kept: run the same command to go on.", file=sys.stderr)
        raise SystemExit(128 + signal.SIGINT) from None

"""Films a generated room as a small, compressed clip, and runs `hires-splat make` on that."""

import shlex
import subprocess
from pathlib import Path

import tyro

from scripts.sample_clip import write_sample_clip

_MARKER = ".hires-splat-demo"


def main(folder: Path = Path("demo"), /) -> None:
    """Args:
    folder: Where everything goes. An earlier demo there is carried on; any other content is refused.
    """
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARKER).exists():
        raise SystemExit(f"{folder} is not empty. Name another folder: scripts/demo FOLDER")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    if not (clip := folder / "clip.mp4").exists():
        print(f"Filming a generated room as {clip}", flush=True)
        write_sample_clip(clip)
    command = ["hires-splat", "make", str(clip), "--output", str(folder / "scene"), "--upsampler", "builtin"]
    print("$", shlex.join(command), flush=True)
    raise SystemExit(subprocess.call(command))


if __name__ == "__main__":
    tyro.cli(main)

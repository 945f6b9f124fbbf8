"""What each step of `hires-splat export` costs in score, size and time, for a run that held photos out.

python -m scripts.benchmarks.export RUN CAPTURE PATH/TO/splat-transform
"""

import json
import os
import tempfile
from pathlib import Path

import tyro

from scripts.benchmarks.commands import run


def _processor_seconds() -> float:
    return os.times().children_user + os.times().children_system


def main(scene: Path, capture: Path, splat_transform: Path, /) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        whole, ply, spz = folder / "unpruned.ply", folder / "export.ply", folder / "export.spz"
        commands = {
            "export --no-prune": ["hires-splat", "export", scene, "--no-prune", "--output", whole],
            "export to PLY": ["hires-splat", "export", scene, "--output", ply],
            "export to SPZ": ["hires-splat", "export", scene, "--output", spz],
            "export, PLY to SPZ": ["hires-splat", "export", ply, "--output", folder / "again.spz"],
            "splat-transform, PLY to SPZ": [splat_transform, ply, folder / "theirs.spz"],
            "splat-transform, SPZ to PLY": [splat_transform, spz, folder / "decoded.ply"],
        }
        for label, words in commands.items():
            start = _processor_seconds()
            run(*words)
            print(f"{label}: {_processor_seconds() - start:.1f} CPU s, {words[-1].stat().st_size / 1e6:.2f} MB")

        for path in (whole, ply, spz):
            scores = path.with_suffix(".json")
            run("hires-splat", "score", path, capture, "--frame", "capture", "--no-lpips", "--json", scores)
            report = json.loads(scores.read_text())
            results = "{aligned_psnr:.2f} dB aligned, {psnr:.2f} raw".format(**report["results"])
            print(f"{path.name}: {report['gaussians']:,} Gaussians, {results}")


if __name__ == "__main__":
    tyro.cli(main)

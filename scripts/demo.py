"""Trains both methods on the generated sample capture through the real commands, and draws before/after pictures."""

import shlex
import shutil
import subprocess
from pathlib import Path

import torch
import tyro
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from scripts.benchmarks.splatsure_quality.poor_input import write_poor_capture
from splat_core.host.capture import default_parser, load_capture
from splat_core.photometric.metrics import psnr
from splat_core.scenes.sample import write_sample_capture

_MARKER = ".hires-splat-demo"
_ZOOM, _HEADER = 2, 30


def _command(folder: Path, *words: object) -> None:
    command = [str(word) for word in words]
    print("$", shlex.join(command), flush=True)
    with (folder / "commands.log").open("ab") as log:
        if subprocess.run(command, cwd=folder, stdout=log, stderr=log).returncode:
            raise SystemExit(f"That failed; see {folder / 'commands.log'}")


def _train_and_render(folder: Path, method: str, factor: int, *options: object) -> Path:
    """Returns the run's config.yml. The held-out views land in renders/METHOD."""
    run = ["--data", "sample", "--timestamp", "demo"]
    options = (*options, "--pipeline.model.lpips-metric", False)
    _command(folder, "ns-train", method, *run, *options, "nerfstudio-data", "--downscale-factor", factor)
    config = folder / "outputs" / "sample" / method / "demo" / "config.yml"
    outputs = ["--output-path", f"renders/{method}", "--image-format", "png", "--rendered-output-names", "rgb"]
    _command(folder, "ns-render", "dataset", "--load-config", config, *outputs)
    return config


def _tensor(image: Image.Image) -> Tensor:
    return torch.frombuffer(bytearray(image.tobytes()), dtype=torch.uint8) / 255


def _comparison(path: Path, truth: Image.Image, candidates: dict[str, Image.Image]) -> None:
    """Whole views with their PSNR, above their centres enlarged."""
    panels = {f"{name}: {psnr(_tensor(image), _tensor(truth)):.1f} dB": image for name, image in candidates.items()}
    width, height = truth.size
    sheet = Image.new("RGB", ((len(panels) + 1) * (width + 4) - 4, _HEADER + 2 * height + 4), "white")
    centre = [round(side * (0.5 + sign / (2 * _ZOOM))) for sign in (-1, 1) for side in truth.size]
    for column, (label, image) in enumerate((panels | {"Held-out photo": truth}).items()):
        left = column * (width + 4)
        ImageDraw.Draw(sheet).text((left + 4, 6), label, "black", ImageFont.load_default(16))
        sheet.paste(image, (left, _HEADER))
        sheet.paste(image.resize(truth.size, Image.Resampling.BICUBIC, centre), (left, _HEADER + height + 4))
    sheet.save(path, quality=90, subsampling=0)


def main(folder: Path = Path("demo"), /) -> None:
    """Args:
    folder: Where everything goes. An earlier demo there is replaced; any other content is refused.
    """
    folder = folder.resolve()
    if (folder / _MARKER).exists():
        for made in ("originals", "sample", "outputs/sample/splatsure/demo", "outputs/sample/rosplat/demo"):
            shutil.rmtree(folder / made, ignore_errors=True)
    elif folder.exists() and any(folder.iterdir()):
        raise SystemExit(f"{folder} is not empty. Name another folder: scripts/demo FOLDER")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    print(f"Writing a capture with blurred, noisy, compressed small photos to {folder / 'sample'}", flush=True)
    write_sample_capture(folder / "originals")
    write_poor_capture(folder / "originals", folder / "sample")

    configs = [
        _train_and_render(folder, "splatsure", 4, "--pipeline.upsampler.name", "builtin"),
        _train_and_render(folder, "rosplat", 1, "--max-num-iterations", 0),
    ]
    capture = load_capture(default_parser(folder / "sample"))
    shown = capture.held_out[0]
    nearest = min(capture.train, key=lambda frame: (frame.view().position - shown.view().position).norm())
    truth, small = Image.open(shown.path), Image.open(folder / "sample" / "images_4" / f"{shown.path.stem}.jpg")
    befores = {
        "splatsure": {"Poor photo, enlarged": small.resize(truth.size, Image.Resampling.BICUBIC)},
        "rosplat": {"Nearest input photo": Image.open(nearest.path)},
    }
    for (method, before), config in zip(befores.items(), configs, strict=True):
        after = Image.open(folder / "renders" / method / "test" / "rgb" / f"{shown.path.stem}.png")
        _comparison(folder / f"{method}.jpg", truth, before | {method: after})
        viewer = [shutil.which("ns-viewer"), "--load-config", config]
        print(f"\nBefore and after: {folder / f'{method}.jpg'}\nOpen it with: {shlex.join(map(str, viewer))}")


if __name__ == "__main__":
    tyro.cli(main)

"""One self-contained HTML page of the results."""

import base64
import io
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image
from scipy.ndimage import uniform_filter

from scripts.benchmarks.splatsure_quality.tables import LEGEND, Comparison, grouped
from scripts.benchmarks.splatsure_quality.trials import Result

_CROP = 96

_TRUTH = "Held-out photo"


def _embedded(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "WEBP", quality=95)
    return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()


def _busiest_box(truth: Image.Image) -> tuple[int, int, int, int]:
    """Chosen from the photo alone, so that it favours no method."""
    side = min(_CROP, *truth.size)
    edges = uniform_filter(np.hypot(*np.gradient(np.asarray(truth.convert("L"), float))), side, origin=-(side // 2))
    edges = edges[: truth.height - side + 1, : truth.width - side + 1]
    top, left = divmod(int(edges.argmax()), edges.shape[1])
    return left, top, left + side, top + side


def _pictures(result: Result, kind: str) -> list[str]:
    return [_embedded(Image.open(path)) for path in sorted(Path(result["folder"], kind).glob("*.png"))]


def _maps(shown: dict[str, Result]) -> dict[str, list[str]]:
    """Training photos, then each result's weight maps of them. Empty if none has any."""
    maps = {name: pictures for name, result in shown.items() if (pictures := _pictures(result, "weights"))}
    return maps and {"Photo": _pictures(shown[next(iter(maps))], "photos")} | maps


def _section(title: str, methods: dict[str, Result]) -> dict[str, object]:
    first = next(iter(methods.values()))
    name = f"{first['held_out'] // 2:03d}.png"
    images = {method: Image.open(Path(result["folder"], "aligned", name)) for method, result in methods.items()}
    images[_TRUTH] = Image.open(Path(first["folder"], "truth", name))
    box = _busiest_box(images[_TRUTH])
    return {
        "title": title,
        "images": {method: _embedded(image) for method, image in images.items()},
        "crops": {method: _embedded(image.crop(box)) for method, image in images.items()},
        "maps": _maps(methods),
    }


def html_report(comparison: Comparison) -> str:
    """Its pictures are of the first seed."""
    sections = []
    for input in comparison.inputs:
        results = [result for own in comparison.methods(input).values() for result in own]
        for capture, own in grouped(
            [each for each in results if each["seed"] == comparison.seeds[0]], "capture"
        ).items():
            sections.append(_section(f"{capture}, {input} input", {result["method"]: result for result in own}))
    sweep = _maps({f"τ = {tau:g}": own[0] for tau, own in comparison.sweep().items()})
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True)
    return template.render(comparison=comparison, legend=LEGEND, sections=sections, sweep=sweep)

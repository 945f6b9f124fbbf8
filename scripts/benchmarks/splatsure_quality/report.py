"""One self-contained HTML page of the results."""

import base64
import io
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image
from scipy.ndimage import uniform_filter

from scripts.benchmarks.splatsure_quality.tables import Result, conditions, grouped, rows
from scripts.benchmarks.splatsure_quality.trials import weight_maps
from splatsure_ns.config import SplatsureModelConfig

_CROP = 96


def _embedded(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "WEBP", quality=95)
    return "data:image/webp;base64," + base64.b64encode(buffer.getvalue()).decode()


def _busiest_box(truth: Image.Image) -> tuple[int, int, int, int]:
    """Chosen from the photo alone, so that it favours no method."""
    side = min(_CROP, *truth.size)
    edges = uniform_filter(np.hypot(*np.gradient(np.asarray(truth.convert("L"), float))), side, origin=-(side // 2))
    edges = edges[: truth.height - side + 1, : truth.width - side + 1]
    top, left = np.unravel_index(edges.argmax(), edges.shape)
    return left, top, left + side, top + side


def _maps(result: Result) -> list[str]:
    paths = weight_maps(Path(result["folder"]))
    return [_embedded(Image.open(path)) for path in paths[:: max(1, len(paths) // 8)][:8]]


def _section(capture: str, results: list[Result]) -> dict[str, object]:
    firsts = {method: own[0] for method, own in grouped(results, "method").items()}
    ours = next((result for method, result in firsts.items() if method.startswith("Default")), results[-1])
    taus = {float(method[4:]): result for method, result in firsts.items() if method.startswith("Tau ")}
    name = f"{ours['held_out'] // 2:03d}.png"
    images = {
        method: Image.open(Path(result["folder"]) / "renders" / name)
        for method, result in firsts.items()
        if not method.startswith("Tau ")
    }
    images["Held-out photo"] = Image.open(Path(ours["folder"]) / "truth" / name)
    box = _busiest_box(images["Held-out photo"])
    sweep = sorted((taus | {SplatsureModelConfig.ratio_threshold: ours}).items()) if taus else []
    return {
        "capture": capture,
        "after": ours["method"],
        "images": {method: _embedded(image) for method, image in images.items()},
        "crops": {method: _embedded(image.crop(box)) for method, image in images.items()},
        "maps": _maps(ours),
        "sweep": [{"tau": tau, "result": result, "maps": _maps(result)} for tau, result in sweep],
    }


def html_report(results: list[Result]) -> str:
    template = jinja2.Template(Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True)
    sections = [_section(*item) for item in grouped(results, "capture").items()]
    return template.render(rows=rows(results), conditions=conditions(results), sections=sections)

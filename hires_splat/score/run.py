"""Scoring each held-out view, and reporting it."""

import contextlib
import sys
from functools import partial
from statistics import fmean
from typing import Any

import torch
from tqdm import tqdm

from hires_splat.score.options import ScoreOptions
from hires_splat.score.subject import Subject, open_subject
from splat_core.device.choice import announced_device
from splat_core.device.memory import on_cpu_if_need_be
from splat_core.errors import writing
from splat_core.files.json_files import write_json
from splat_core.images.files import write_png
from splat_core.images.resampling import to_bytes
from splat_core.progress import printable
from splat_core.scoring.scores import ALIGNED, can_load_lpips, score_view

_STYLES = {"psnr": ".2f", "ssim": ".4f", "lpips": ".4f"}
_COLUMNS = {prefix + name: style for prefix in (ALIGNED, "") for name, style in _STYLES.items()}


def score(options: ScoreOptions) -> None:
    """Only the table goes to the standard output."""
    options.check()
    with contextlib.redirect_stdout(sys.stderr):
        count, background, views = on_cpu_if_need_be(partial(_scored, options), announced_device(), "the scoring")
    names = [name for name in _COLUMNS if all(name in view for view in views)]
    means = {name: fmean(view[name] for view in views) for name in names}
    print(table(views, means))
    if options.json:
        paths = {"scene": str(options.scene), "capture": str(options.capture)}
        report = paths | {"gaussians": count, "background": background, "results": means, "views": views}
        with writing(options.json):
            write_json(options.json, report)


def _scored(options: ScoreOptions, device: torch.device) -> tuple[int, list[int], list[dict[str, Any]]]:
    """The number of Gaussians, the background, and each view's scores."""
    subject = open_subject(options, device)
    count, background = len(subject.scene.gaussians), to_bytes(subject.scene.background).tolist()
    print(f"Scoring {count:,} Gaussians over the colour {background}.", *subject.notes, sep="\n")
    return count, background, _score_views(subject, options, device)


def _score_views(subject: Subject, options: ScoreOptions, device: torch.device) -> list[dict[str, Any]]:
    with_lpips, views = options.lpips and can_load_lpips(device), []
    for index, frame in enumerate(tqdm(subject.held_out, unit="photo", leave=False, disable=None)):
        scored = score_view(subject.scene, frame.view().to(device), frame.read().to(device), with_lpips)
        views.append({"name": frame.name, "width": frame.size[0], "height": frame.size[1]} | scored.scores)
        if options.pictures:
            with writing(options.pictures):
                for kind, image in scored.pictures().items():
                    write_png(options.pictures / kind / f"{index:04d}_{frame.path.stem}.png", image)
    return views


def table(views: list[dict[str, Any]], means: dict[str, float]) -> str:
    def cells(scores: dict[str, Any]) -> list[str]:
        return [format(scores[name], _COLUMNS[name]) for name in means]

    kinds = ["Aligned" if name.startswith(ALIGNED) else "Raw" for name in means]
    rows = [["", "", *kinds], ["Photo", "Size", *(name.removeprefix(ALIGNED).upper() for name in means)]]
    for view in views:
        rows.append([printable(view["name"]), "{width}x{height}".format(**view), *cells(view)])
    rows.append(["Mean", "", *cells(means)])
    first, *rest = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], rest)]) for row in rows)

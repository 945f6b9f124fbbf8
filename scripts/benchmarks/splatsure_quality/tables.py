"""The results as rows of text."""

from statistics import fmean
from typing import Any

Result = dict[str, Any]
_COLUMNS = {"psnr": ("PSNR", ".2f"), "ssim": ("SSIM", ".3f"), "lpips": ("LPIPS", ".3f")}
_COLUMNS |= {"seconds": ("Seconds", ".0f"), "gaussians": ("Gaussians", ",.0f")}


def grouped(results: list[Result], key: str) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result[key], []).append(result)
    return groups


def _mean(results: list[Result], name: str) -> str:
    """Over seeds, then over captures."""
    values = [[result.get(name) for result in group] for group in grouped(results, "capture").values()]
    complete = values and not any(None in group for group in values)
    return format(fmean(map(fmean, values)), _COLUMNS[name][1]) if complete else "-"


def rows(results: list[Result]) -> list[list[str]]:
    """A header, then for each method its PSNR on each capture and, if it ran on all of them, its means."""
    captures = list(grouped(results, "capture"))
    table = [["Method", *captures, *(title for title, _ in _COLUMNS.values())]]
    for method, own in grouped(results, "method").items():
        by_capture = grouped(own, "capture")
        means = [_mean(own if len(by_capture) == len(captures) else [], name) for name in _COLUMNS]
        table.append([method, *(_mean(by_capture.get(capture, []), "psnr") for capture in captures), *means])
    return table


def conditions(results: list[Result]) -> list[str]:
    lines = []
    for capture, own in grouped(results, "capture").items():
        first, seeds = own[0], sorted(grouped(own, "seed"))
        sizes = "{input_size[0]}x{input_size[1]} in, {width:.0f}x{height:.0f} out".format(**first)
        split = "{train} training and {held_out} held-out photos".format(**first)
        length = "{steps} steps, at most {budget:,} Gaussians".format(**first)
        lines.append(f"{capture}: {sizes}, {split}, {length}, seeds {seeds}")
    return lines


def markdown_table(results: list[Result]) -> str:
    header, *body = rows(results)
    lines = ["| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *body]]
    return "\n".join([*lines, "", *(f"- {line}" for line in conditions(results)), ""])

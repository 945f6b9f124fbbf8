"""Times the CPU kernels on random Gaussians. Each part is meant for a process of its own, to show its own memory."""

import resource
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
import tyro

from splat_core.gaussians import Gaussians
from splat_core.kernels.lanes import LANES, fma, lane, spread, totals
from splat_core.kernels.launch import kernel
from splat_core.kernels.memory import load
from splat_core.photometric import photometric_loss
from splat_core.render import RenderOptions, layout, render, render_surfels
from splat_core.render.cpu import backend
from splat_core.render.cpu.blocks import blocks_reached, shape_of
from splat_core.render.cpu.tiling import TILE, list_by_tile, tiles_across
from splat_core.render.passes import Setup
from splat_core.render.splatting import Composite, fields_of
from splat_core.view import View
from splatsure_ns.selective.fidelity import fidelity

# Floating-point operations for one pixel of one splat, forward plus backward, counting a multiply-add as two.
_FLOPS_PER_SAMPLE = 33 + 69


def _scene(count: int, width: int, height: int, sigma: float) -> tuple[Gaussians, View]:
    """Filling the view, `sigma` pixels wide on average, with degree-3 colour."""
    torch.manual_seed(0)
    depths = 2 + torch.rand(count, 1)
    means = torch.cat([(torch.rand(count, 2) - 0.5) * torch.tensor([1, height / width]) * depths, depths], dim=1)
    scales = sigma * depths / width * (0.3 * torch.randn(count, 3)).exp()
    gaussians = Gaussians(means, torch.randn(count, 4), scales, torch.rand(count), torch.randn(count, 16, 3).mul_(0.3))
    intrinsics = torch.tensor([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]])
    return gaussians, View(torch.eye(4), intrinsics, width, height)


def _seconds(work: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def _step(gaussians: Gaussians, view: View) -> Callable[[], object]:
    leaves, target = gaussians.map(torch.Tensor.requires_grad_), torch.rand(3, view.height, view.width).permute(1, 2, 0)
    fields = list(vars(leaves).values())
    return lambda: torch.autograd.grad(photometric_loss(render(leaves, view).color, target, 0.2), fields)


@kernel(parallel=False)
def _multiply_adds(rounds: int, seed: float) -> float:
    a, b, c, d, e, f = spread(seed), spread(seed + 1), spread(seed + 2), spread(seed + 3), spread(seed + 4), spread(1.5)
    g, h, i, j, k, m = a + 6.0, b + 6.0, c + 6.0, d + 6.0, e + 6.0, f + 6.0
    for _ in range(rounds):
        a, b, c, d = fma(a, 0.9, seed), fma(b, 0.9, seed), fma(c, 0.9, seed), fma(d, 0.9, seed)
        e, f, g, h = fma(e, 0.9, seed), fma(f, 0.9, seed), fma(g, 0.9, seed), fma(h, 0.9, seed)
        i, j, k, m = fma(i, 0.9, seed), fma(j, 0.9, seed), fma(k, 0.9, seed), fma(m, 0.9, seed)
    return lane(totals((a + b + c + d + e + f + g + h + i + j + k + m,)), 0)


@kernel(parallel=False)
def _count_blocks(splats: np.ndarray, starts: np.ndarray, entries: np.ndarray, width: int) -> int:
    count = 0
    for tile in range(len(starts) - 1):
        left, top = tile % tiles_across(width) * TILE, tile // tiles_across(width) * TILE
        for entry in entries[starts[tile] : starts[tile + 1]]:
            splat = load(splats, entry * layout.COLUMNS)
            reached = blocks_reached(splat, shape_of(splat, left, top), left, top, False)
            while reached:
                count, reached = count + 1, reached & (reached - 1)
    return count


def compositing() -> None:
    """Faint Gaussians, so that no pixel finishes early and every block that is counted is also drawn."""
    gaussians, view = _scene(100_000, 960, 544, 2.5)
    fields, options = fields_of(replace(gaussians, opacities=gaussians.opacities * 0.5)), RenderOptions()
    splats = backend.project(Setup(view, options, gaussians.sh_degree), fields)[0]
    samples = LANES * _count_blocks(splats, *list_by_tile(splats, view.width, view.height), view.width)
    peak = 10**7 * 12 * LANES * 2 / _seconds(lambda: _multiply_adds(10**7, 1.0))
    leaf, gradient = splats.requires_grad_(), torch.rand(4, view.height, view.width)
    for threads in (1, 2):
        torch.set_num_threads(threads)
        seconds = _seconds(lambda: torch.autograd.grad(Composite.apply(leaf, view, options, False), leaf, gradient), 20)
        rate = samples * _FLOPS_PER_SAMPLE / seconds
        print(
            f"Tile, composite and backward, 100k at 960x544, {threads} thread(s): {1e3 * seconds:.1f} ms, "
            f"{rate / 1e9:.0f} GFLOP/s, {rate / (threads * peak):.0%} of the multiply-add peak"
        )


def scaling() -> None:
    base = _seconds(_step(*_scene(50_000, 640, 360, 2.0)))
    more_gaussians = _seconds(_step(*_scene(500_000, 640, 360, 2.0)))
    more_pixels = _seconds(_step(*_scene(50_000, 2024, 1138, 2.0 * 10**0.5)))
    print(f"Render, loss and backward, 50k at 640x360: {1e3 * base:.1f} ms")
    print(f"  10x the Gaussians: {more_gaussians / base:.1f}x; 10x the pixels: {more_pixels / base:.1f}x")
    gaussians, view = _scene(20_000, 160, 120, 1.0)
    few, many = (
        _seconds(lambda n=n: fidelity(gaussians, [view] * n, 1.1, 0.05, RenderOptions()), 2) for n in (50, 500)
    )
    print(f"Scoring 20k Gaussians in 50 photos: {few:.2f} s; 10x the photos: {many / few:.1f}x")


def main(part: Literal["compile", "million", "compositing", "scaling"], /) -> None:
    if part == "compile":
        gaussians, view = _scene(100, 64, 64, 2.0)
        surfels = gaussians.means, 0.01 * torch.randn(100, 3, 2), gaussians.opacities, torch.rand(100, 3), view
        seconds = _seconds(_step(gaussians, view), 1) + _seconds(lambda: render_surfels(*surfels), 1)
        print(f"First use of every kernel, with an empty NUMBA_CACHE_DIR: {seconds:.1f} s")
    elif part == "million":
        gaussians, view = _scene(1_000_000, 3840, 2160, 3.0)
        seconds = _seconds(lambda: render(gaussians, view, RenderOptions(depth=True)), 3)
        gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"One million Gaussians at 3840x2160, with depth: {seconds:.2f} s, {gigabytes:.2f} GB")
    else:
        {"compositing": compositing, "scaling": scaling}[part]()


if __name__ == "__main__":
    tyro.cli(main)

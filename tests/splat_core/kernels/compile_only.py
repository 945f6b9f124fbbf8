"""Compiles every Triton kernel for a GPU, and runs none: `python -m tests.splat_core.kernels.compile_only 75 86 90`.

The product's own calls choose the variants. It prints each one's registers and stack bytes, where spills go, as JSON.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from splat_core.kernels import gpu
from splat_core.photometric.gpu import loss_and_gradient
from splat_core.render import RenderOptions
from splat_core.render.gpu import backend
from splat_core.render.passes import Fields, Lesson, Setup
from splat_core.view import View


def launch_everything(count, width, height):
    def fields():
        return Fields(*(torch.zeros(count, columns) for columns in (3, 4, 3, 1, 3, 45)))

    gpu._count_up(1, torch.zeros(32, dtype=torch.int32))
    view, capacity = View(torch.eye(4), torch.eye(3), width, height), SimpleNamespace(entries=lambda *_: count)
    for degree, flag in [(None, False), (0, True), (3, False)]:
        setup = Setup(view, RenderOptions(antialiased=flag, dilation=int(flag), absgrad=flag), degree, stored=flag)
        splats, radii = backend.project(setup, fields())
        backend.project_backward(setup, fields(), splats, splats, fields(), flag)
        lesson = Lesson(
            fields(), fields(), torch.zeros(6, 5), tuple(torch.zeros(count) for _ in "xyz") if flag else None
        )
        backend.learn(setup, fields(), splats, radii, splats, fields()[:4] if flag else None, lesson, flag)
    for depth, tilted in [(False, False), (True, False), (False, True)]:
        image, tiling = backend.composite(splats, view, RenderOptions(depth=depth, capacity=capacity), tilted)
        backend.composite_backward(splats, tiling, image, image)
    for weights in (None, torch.empty(height, width)):
        loss_and_gradient(image[:3], image[:3], weights, 1)


def usage(kernel):
    with NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        tool = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
        report = subprocess.check_output([tool, "-res-usage", file.name], text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", report).groups())
    return {"name": kernel.name, "registers": registers, "stack": stack, "doubles": ".f64" in kernel.asm["ptx"]}


def compiled_for(capability):
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        get_current_device=lambda: capability,  # Triton keeps each device's kernels apart.
        get_current_stream=lambda _: 0,
    )
    triton.runtime.driver.set_active(driver)
    compiled.clear()
    # Triton would treat 1 and multiples of 16 specially. The last size needs 32-bit tile keys.
    for sizes in [(1, 1, 1), (32, 16, 48), (37, 2001, 1203)]:
        launch_everything(*sizes)
    return [usage(kernel) for kernel in compiled.values()]


def only_compile(function, *arguments, grid, warmup, **options):
    kernel = run(function, *arguments, grid=grid, warmup=True, **options)
    compiled[kernel.hash] = kernel


if __name__ == "__main__":
    compiled, run, triton.JITFunction.run = {}, triton.JITFunction.run, only_compile
    print(json.dumps({capability: compiled_for(int(capability)) for capability in sys.argv[1:]}))

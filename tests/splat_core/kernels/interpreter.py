"""Triton's interpreter, made faster, and stricter than a GPU: a kernel may touch only the tensors that it was given."""

from dataclasses import replace

import numpy as np
import torch
from triton.runtime import interpreter


def prepare(monkeypatch):
    spans, patched = [], set()
    launch, patch_language = interpreter.GridExecutor.__call__, interpreter._patch_lang

    def launch_within(executor, *arguments, **options):
        tensors = [each for each in arguments if isinstance(each, torch.Tensor) and each.numel()]
        spans[:] = [(each.data_ptr(), each.data_ptr() + each.nbytes) for each in tensors]
        patched.clear()
        with np.errstate(all="ignore"):  # Lanes that a mask leaves out compute nonsense.
            return launch(executor, *arguments, **options)

    def patch_once(function):
        """Each call of a helper would patch the whole language again, which is most of the interpreter's time."""
        package = function.__module__.partition(".")[0]
        scope = None if package in patched else patch_language(function)
        patched.add(package)
        return scope

    def checked(name, mask_at):
        access = getattr(interpreter.InterpreterBuilder, name)

        def check_and_access(builder, *arguments):
            pointers = next(each for each in arguments if isinstance(each, interpreter.TensorHandle)).data
            used = pointers[np.broadcast_to(arguments[mask_at].data, pointers.shape).astype(bool)]
            if used.size:
                low, high = int(used.min()), int(used.max())
                assert any(start <= low and high < stop for start, stop in spans), f"{name} is out of bounds"
            return access(builder, *arguments)

        monkeypatch.setattr(interpreter.InterpreterBuilder, name, check_and_access)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_within)
    # These checks report nothing outside debug mode, and cost several operations for each one on integers.
    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
    monkeypatch.setattr("splat_core.photometric.gpu._BLOCK", 4096)  # Its time goes by the program, not by the value.
    checked("create_masked_load", 1)
    checked("create_masked_store", 2)
    checked("create_atomic_rmw", 3)

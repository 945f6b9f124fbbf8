"""Every Triton kernel compiles for three generations of GPU, with none at hand."""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.conftest import needs_triton
from tests.test_imports import MODULES, NEED_TRITON, ROOT, within

VARIANTS = {"composite": 3, "composite_backward": 3, "_emit": 2}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("triton"))}
    command = [sys.executable, "-m", "tests.splat_core.kernels.compile_only", "75", "86", "90"]
    return json.loads(subprocess.check_output(command, env=environment, cwd=ROOT))


@needs_triton
@pytest.mark.parametrize("capability", ["75", "86", "90"])
def test_each_kernel_compiles_once_whatever_the_sizes_and_never_spills(compiled, capability):
    sources = "".join(path.read_text() for name, path in MODULES.items() if within(name, NEED_TRITON))
    names = [part.split("def ")[1].split("(")[0] for part in sources.split("\n@kernel(")[1:]]
    kernels = compiled[capability]
    assert Counter(kernel["name"] for kernel in kernels) == {name: VARIANTS.get(name, 1) for name in names}
    assert [kernel for kernel in kernels if kernel["stack"] or kernel["doubles"]] == []

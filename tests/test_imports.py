"""Who may import whom, and what importing may cost."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("splat_core", "splatsure_ns", "rosplat_ns")
KNOW_THE_HOST = (
    "splat_core.host",
    "splatsure_ns.training.supervision",
    *(f"splatsure_ns.{name}" for name in ("config", "datamanager", "method", "model", "pipeline")),
    *(f"rosplat_ns.{name}" for name in ("data", "datamanager", "training.evaluation", "method", "model", "pipeline")),
    *(f"rosplat_ns.{name}" for name in ("predict_command", "training.safeguard", "trainer", "viewer_controls")),
)
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
}


def loaded_by(modules):
    code = f"import sys, {', '.join(modules)}; print(*{{name.split('.')[0] for name in sys.modules}})"
    return set(subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split())


@pytest.mark.parametrize("package", PACKAGES)
def test_the_methods_share_only_the_core(package):
    imported = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported |= {(getattr(node, "module", None) or alias.name).split(".")[0] for alias in node.names}
    assert imported & set(PACKAGES) == {package, "splat_core"}


def test_the_maths_imports_without_nerfstudio():
    maths = [name for name in MODULES if not any(f"{name}.".startswith(f"{host}.") for host in KNOW_THE_HOST)]
    assert "nerfstudio" not in loaded_by(maths)


def test_registering_the_methods_loads_nothing_heavy():
    loaded = loaded_by(["splatsure_ns.method", "rosplat_ns.method"])
    assert not loaded & {"numba", "diffusers", "transformers", "spandrel", "lpips", "huggingface_hub", "open3d"}

"""Who may import whom, and what importing may cost."""

import ast
import graphlib
import importlib.metadata
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("hires_splat", "splat_core", "splatsure_ns", "rosplat_ns")
LAYERS = [
    ["hires_splat"],
    [f"splatsure_ns.{name}" for name in ("method", "config", "pipeline", "model", "datamanager")],
    ["splatsure_ns.training"],
    ["splatsure_ns.selective"],
    ["splatsure_ns.upsamplers"],
    ["splatsure_ns.photos"],
    [
        f"rosplat_ns.{name}"
        for name in ("method", "trainer", "pipeline", "model", "datamanager", "viewer_controls", "predict_command")
    ],
    ["rosplat_ns.training"],
    ["rosplat_ns.data", "rosplat_ns.prediction"],
    ["rosplat_ns.modules"],
    ["rosplat_ns.inputs"],
    ["rosplat_ns.backbones", "rosplat_ns.options"],
    ["splat_core.host"],
    ["splat_core.stored"],
    ["splat_core.scenes", "splat_core.scoring"],
    ["splat_core.drawing"],
    ["splat_core.capture", "splat_core.device"],
    [f"splat_core.{name}" for name in ("render", "photometric", "geometry", "ply", "spz")],
    [f"splat_core.{name}" for name in ("kernels", "images", "cache", "gaussians", "view")],
    ["splat_core.files", "splat_core.errors", "splat_core.progress"],
]
"""Top first. A module may import from its own layer and from those below; a new file needs a place here."""
KNOW_THE_HOST = (
    *LAYERS[0],
    *LAYERS[1],
    *LAYERS[6],
    "splat_core.host",
    "splat_core.stored.scene",
    "splat_core.capture.colmap",
    *(f"splatsure_ns.training.{name}" for name in ("course", "migration", "room", "start", "supervision")),
    "rosplat_ns.training.evaluation",
    *(f"rosplat_ns.data.{name}" for name in ("captures", "chunks", "collection")),
)
NEED_TRITON = tuple(f"splat_core.{name}.gpu" for name in ("kernels", "render", "photometric"))
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in PACKAGES
    for path in (ROOT / package).rglob("*.py")
}


def loaded_by(modules):
    code = f"import sys, {', '.join(modules)}; print(*{{name.split('.')[0] for name in sys.modules}})"
    return set(subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split())


def imports_of(module):
    """Our own modules that it imports, in functions too, but not for annotations alone."""
    found, pending = set(), [ast.parse(MODULES[module].read_text())]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else node.module for name in names}
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            pending += ast.iter_child_nodes(node)
    return found & MODULES.keys()


def within(module, names):
    return any(f"{module}.".startswith(f"{name}.") for name in names)


def layer_of(module):
    (layer,) = (number for number, names in enumerate(LAYERS) if within(module, names))
    return layer


def test_imports_run_down_the_layers():
    pairs = [(module, other) for module in MODULES.keys() - PACKAGES for other in imports_of(module)]
    assert [(module, other) for module, other in pairs if layer_of(other) < layer_of(module)] == []


def test_splatsure_reaches_rosplat_through_one_door_at_most():
    crossings = [
        (module, other)
        for module in MODULES
        for other in imports_of(module)
        if module.startswith("splatsure_ns") and other.startswith("rosplat_ns")
    ]
    assert len(crossings) <= 1 and {other for _, other in crossings} <= {"rosplat_ns.prediction"}


def test_no_modules_import_each_other():
    assert set(graphlib.TopologicalSorter({name: imports_of(name) for name in MODULES}).static_order()) == set(MODULES)


def test_the_maths_imports_without_nerfstudio():
    maths = [name for name in MODULES if not within(name, KNOW_THE_HOST)]
    if not importlib.util.find_spec("triton"):
        maths = [name for name in maths if not within(name, NEED_TRITON)]
    assert "nerfstudio" not in loaded_by(maths)


def test_registering_the_methods_loads_nothing_heavy():
    loaded = loaded_by(["splatsure_ns.method", "rosplat_ns.method"])
    assert not loaded & {"numba", "diffusers", "transformers", "spandrel", "lpips", "huggingface_hub", "open3d"}


def test_only_the_gpu_kernels_import_triton():
    """It may be missing, so nothing else may load them until it is known to work."""
    for module, path in MODULES.items():
        at_the_top = re.findall(r"(?m)^(?:import|from) ([\w.]+)", path.read_text())
        assert within(module, NEED_TRITON) or not any(within(name, ("triton", *NEED_TRITON)) for name in at_the_top)


def test_the_command_s_help_loads_nothing_heavy():
    assert not loaded_by(["hires_splat.command"]) & {"torch", "numpy", "nerfstudio"}


def test_every_imported_package_is_declared():
    def plain(name):
        return re.split(r"[^\w.-]", name)[0].lower().replace("_", "-")

    providers, needs = importlib.metadata.packages_distributions(), importlib.metadata.requires("hires-splat")
    always = {plain(need) for need in needs if "extra ==" not in need}
    undeclared = set()
    for folder in (*PACKAGES, "scripts", "tests"):
        declared = always if folder in PACKAGES else set(map(plain, needs))
        for path in (ROOT / folder).rglob("*.py"):
            optional = (
                {"triton"} if within(".".join(path.relative_to(ROOT).parts), NEED_TRITON) else set()
            )  # torch's own.
            for name in re.findall(r"(?m)^\s*(?:import|from(?= \S+ import)) (\w+)", path.read_text()):
                is_foreign = name in providers and name not in (*PACKAGES, "scripts", "tests", *sys.stdlib_module_names)
                if is_foreign and not (declared | optional) & set(map(plain, providers[name])):
                    undeclared.add(name)
    assert not undeclared

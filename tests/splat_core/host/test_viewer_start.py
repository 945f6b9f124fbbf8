import subprocess
import sys

OPEN = """
import sys
from pathlib import Path
from unittest.mock import MagicMock
from splat_core.host.capture import default_parser, load_capture
from splat_core.host.viewer import OpenAtFirstPhoto

viewer = MagicMock()
viewer.get_model().device = "cpu"
OpenAtFirstPhoto(load_capture(default_parser(Path(sys.argv[1]))))._setup(viewer)
assert "splat_core.render.cpu.backend" in sys.modules
"""


def test_the_renderer_is_imported_before_a_frame_that_could_be_cancelled(tiny_capture):
    assert subprocess.run([sys.executable, "-c", OPEN, tiny_capture]).returncode == 0

import shutil
import subprocess
import sys
from pathlib import Path

import splat_core

KERNEL = """
from splat_core.kernels.launch import kernel, share

@kernel(parallel=False)
def stop(count):
    return share(count, 0, 2)[1]

print(stop(10))
"""


def test_a_kernel_is_cached_until_a_helper_in_another_file_changes(tmp_path):
    shutil.copytree(Path(splat_core.__file__).parent, tmp_path / "splat_core", ignore=shutil.ignore_patterns("__py*"))
    (tmp_path / "mine.py").write_text(KERNEL)

    def result_and_compiled():
        done = subprocess.run([sys.executable, tmp_path / "mine.py"], check=True, capture_output=True, text=True)
        return int(done.stdout), "Compiling" in done.stderr

    assert [result_and_compiled(), result_and_compiled()] == [(5, True), (5, False)]
    helper = tmp_path / "splat_core/kernels/launch.py"
    helper.write_text(helper.read_text().replace("(index + 1)", "(index + 100)"))
    assert result_and_compiled() == (500, True)

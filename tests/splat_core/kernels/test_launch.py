import os
import re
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


def test_with_no_writable_folder_kernels_still_run_and_the_advice_works(tmp_path):
    """A file where a folder must be stops even root."""
    (tmp_path / "mine.py").write_text(KERNEL)
    (blocked := tmp_path / "__pycache__").touch()

    def output(**folders):
        environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked)) | folders
        return subprocess.check_output(
            [sys.executable, tmp_path / "mine.py"], env=environment, text=True, stderr=subprocess.STDOUT
        )

    assert re.search("until NUMBA_CACHE_DIR names a writable folder.*\n5\n", output())
    assert [output(NUMBA_CACHE_DIR=str(tmp_path / "cache")).count("Compiling") for _ in range(2)] == [1, 0]

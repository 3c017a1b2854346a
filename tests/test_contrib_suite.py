"""sb3-contrib's own QRDQN tests, unchanged, from the source distribution of the installed version."""

import os
import re
import subprocess
import sys
import tarfile
from importlib.metadata import version


def test_sb3_contribs_qrdqn_tests_pass_with_fqf(pytestconfig, tmp_path):
    release = version("sb3-contrib")
    downloads = pytestconfig.cache.mkdir("sb3-contrib")
    archive = downloads / f"sb3_contrib-{release}.tar.gz"
    if not archive.exists():
        download = ["download", "--no-deps", "--no-binary", "sb3-contrib", f"sb3-contrib=={release}", "-d", downloads]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True)
    with tarfile.open(archive) as source:
        source.extractall(tmp_path, filter="data")
    [root] = tmp_path.iterdir()

    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "swap_qrdqn", "tests"],
        cwd=root,
        env=os.environ | {"PYTHONPATH": str(pytestconfig.rootpath / "tests"), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) >= 30

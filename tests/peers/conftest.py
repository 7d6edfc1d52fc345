"""Checks against the real PyTorch, diffusers and sd-meh, which are too large for every run: `./quickstart peers`."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests" / "e2e"))  # for layouts

# PyTorch's threads spin while they wait for each other, which on layers this small costs more than they gain.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# The tests copy whole UNets. Freed tensors stay with malloc, so that each copy does not fault its pages in anew.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 << 20)


@pytest.fixture(autouse=True)
def sdbench(tmp_path, monkeypatch):
    program = Path(os.environ.get("SDBENCH", ROOT / "build" / "sdbench")).resolve()
    for kind in ("CONFIG", "STATE", "CACHE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path / kind))
    monkeypatch.chdir(tmp_path)

    def run(*args):
        result = subprocess.run([program, *map(str, args)], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result

    return run

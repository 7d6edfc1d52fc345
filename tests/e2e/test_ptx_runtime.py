"""The runtime that executes PTX does what CUDA's manual says, and stops at what a card would get wrong."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import needs_ptx
from models import BUILD, ROOT

THREADS, INDEX = 96, np.arange(2 * 96)
LANE, WARP_START = INDEX % 32, INDEX // 32 * 32


def launch(name, **switches):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PTX_")}
    env |= {name: str(value) for name, value in switches.items()}
    return subprocess.run([BUILD / "tests" / "ptx" / "threads-test", name], env=env, capture_output=True, text=True)


def written(name, **switches):
    result = launch(name, **switches)
    assert result.returncode == 0, result.stderr
    return list(map(int, result.stdout.split()))


def lanes_where(condition):
    """For each thread, a bit for each thread of its warp that meets the condition."""
    return np.array([sum(1 << k for k in range(32) if condition(i, WARP_START[i] + k)) for i in INDEX])


EXPECTED = {
    "reverse": INDEX // THREADS * THREADS + THREADS - 1 - INDEX % THREADS,
    "count_votes": np.where(INDEX % THREADS >= 80, 0, 27 + np.where(INDEX < THREADS, 100, 1000)),
    "shuffle": np.where(LANE % 8 >= 3, INDEX - 3, INDEX)
    | np.where(LANE + 5 < 32, INDEX + 5, INDEX) << 8
    | (INDEX ^ 6) << 16
    | (INDEX // 16 * 16 + 2) << 24,
    "diverge": lanes_where(lambda i, k: k % 2 == i % 2 and (k % 3 == 0 if i % 2 else k // 8 == i // 8)),
    "look_up": np.array([2, 3, 5, 7])[INDEX % 4],
    "make_nan": np.full(len(INDEX), 0x7FFFFFFF),
}


@needs_ptx
@pytest.mark.parametrize("name", EXPECTED)
def test_threads_work_together_in_any_order(name):
    for seed in range(4):
        assert written(name, PTX_RANDOM_ORDER=seed) == list(EXPECTED[name])


@needs_ptx
def test_a_random_order_is_seeded_and_shows_a_missing_barrier():
    orders = [tuple(written("take_turns", PTX_RANDOM_ORDER=seed)) for seed in (0, 1, 2, 2)]
    assert len(set(orders)) == 3 and orders[2] == orders[3] and all(order[0] == len(INDEX) for order in orders)
    assert written("race") == list(np.where(INDEX % THREADS, INDEX - 1, INDEX))
    assert 0xA5A5A5A5 in written("race", PTX_RANDOM_ORDER=1)


@needs_ptx
def test_random_nans_have_any_sign_and_payload():
    bits = np.array(written("make_nan", PTX_RANDOM_NANS=1), np.uint32)
    assert np.isnan(bits.view(np.float32)).all() and set(bits >> 31) == {0, 1} and len(set(bits)) > 180


@needs_ptx
@pytest.mark.parametrize(
    "name, saying",
    [
        ("overrun", "out-of-bounds access to global memory: 4 bytes at offset 768 of 768"),
        ("misalign", "misaligned access to global memory"),
        ("overrun_shared", "out-of-bounds access to shared memory"),
        ("overrun_local", "out-of-bounds access to local memory"),
        ("use_after_free", "global memory that is not allocated"),
        ("host_pointer", "global memory that is not allocated"),
        ("not_pinned", "not pinned"),
        ("unwritten", "take_turns.*nothing has written, at offset 0 of 768"),
        ("deadlock", "a deadlock"),
    ],
)
def test_a_mistake_stops_the_process(name, saying):
    result = launch(name)
    assert result.returncode == -signal.SIGABRT and re.search(saying, result.stderr)


@needs_ptx
def test_nothing_runs_before_a_wait_and_everything_is_counted():
    assert set(written("no_wait", PTX_COUNTS="counts")) == {0xB6B6B6B6}
    counts = json.loads(Path("counts").read_text())
    assert counts["launches"] == counts["allocations"] == counts["pins"] == 1
    assert counts["downloaded"] == counts["peak_device_bytes"] == counts["peak_pinned_bytes"] == 4 * len(INDEX)


@pytest.mark.parametrize(
    "statement",
    ["tex.1d.v4.s32.s32 {%r1}, [t]", "add.ftz.f32 %f1, %f1, %f1", "sqrt.approx.f32 %f1, %f1", "mul.f32 %f1, %f1, %f1"]
    + ["cvt.rn.f16.f32 %rs1, %f1", "add.rz.f32 %f1, %f1, %f1", "bar.sync 1", "mov.u32 %r1, %clock.x", ".texref t"],
)
def test_the_translator_refuses_what_it_cannot_reproduce(statement):
    Path("in.ptx").write_text(f".version 9.0\n.entry k()\n{{\n{statement};\nret;\n}}\n")
    command = [sys.executable, "-B", ROOT / "tests" / "ptx" / "translate.py", "in.ptx", "out.c"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "does not know" in result.stderr and not os.path.exists("out.c")

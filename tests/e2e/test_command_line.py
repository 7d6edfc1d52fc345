"""Usage, the progress bar, memory, and the demo."""

import os
import shlex
import subprocess
from pathlib import Path

import models
import numpy as np
import pytest
from conftest import faults
from models import OUT, PROGRAM, A, B, C


@pytest.mark.parametrize(
    "args, saying",
    [
        (["mrege"], "no command"),
        ([], "needs a terminal"),
        (["merge", A, B], "needs -o"),
        (["merge", A, "-o", OUT], r"A B \[C\]"),
        (["merge", A, B, C, "-o", OUT], "weighted_sum takes 2"),
        (["merge", A, B, "-o", OUT, "-m", "triple_sum"], "takes 3"),
        (["merge", A, B, "-o", OUT, "-m", "blend"], "not one of weighted_sum, add_difference"),
        (["merge", A, B, "-o", OUT, "--alp", "1"], "unknown option --alp"),
        (["merge", A, B, "-o", OUT, "--alpha"], "needs a value"),
        (["merge", A, B, "-o", OUT, "--clip=no"], "takes no value"),
        (["merge", A, B, "-o", OUT, "--threads", "-1"], "whole number"),
        (["merge", A, B, "-o", OUT, "--device", "tpu"], "cuda:N"),
        (["merge", A, B, "-o", OUT, "--set-meta", "x"], "KEY=VALUE"),
        (["presets", "rename"], "list"),
    ],
)
def test_wrong_usage(sdbench, abc, args, saying):
    sdbench.fails(*args, saying=saying, status=2)


def test_option_spellings(sdbench, abc):
    report = sdbench.json("merge", "--alpha=-0.5", A, f"-o{OUT}", "--beta", "-1", B, "--method=WEIGHTED_SUM")
    assert report["alpha"]["M00"] == -0.5 and "--beta is ignored" in report["warnings"][0]


def test_a_failure_is_json_too(sdbench):
    assert sdbench.run("merge", A, B, "-o", OUT, "--json") == 1
    assert sdbench.out == '{"error":"a.safetensors: No such file or directory"}\n'


def test_progress_bar_and_ctrl_c_on_a_terminal(window, abc):
    variables = [f"{name}={value}" for name, value in faults("slow").items()]
    merge = shlex.join(["env", *variables, str(PROGRAM), "merge", A, B, "-o", OUT, "--threads", "1"])
    window.shell(f"trap : INT; {merge}; echo status $?; sleep 60")
    window.expect(r"\[#+-+\] +\d+% .*/s .* left")
    window.press("C-c")
    window.expect("cancelled", "status 130")
    assert not os.path.exists(OUT)


def test_memory_does_not_grow_with_the_model():
    if b"libasan" in PROGRAM.read_bytes() or b"libtsan" in PROGRAM.read_bytes():
        pytest.skip("sanitizers use memory of their own")
    size = 200 << 20
    models.save_raw(A, {"w": {"dtype": "F16", "shape": [size // 2], "data_offsets": [0, size]}})
    os.truncate(A, os.path.getsize(A) + size)
    command = [
        "/usr/bin/time",
        "-f",
        "%M",
        PROGRAM,
        "merge",
        A,
        A,
        "-o",
        OUT,
        "--no-sync",
        "--clip",
        "--threads",
        "200",
    ]
    peak_kib = int(subprocess.run(command, capture_output=True, check=True).stderr)
    os.remove(OUT)
    assert peak_kib * 1024 < 64e6


@pytest.mark.parametrize("family", ["sd1", "sdxl"])
def test_demo_models(sdbench, family):
    paths = [output["path"] for output in sdbench.json("demo", "new/folder", "--family", family)["outputs"]]
    base, tuned = models.load(paths[0]), models.load(paths[1])
    assert len(paths) == 8 and base.keys() == models.model(family, 0).keys()
    assert all("Synthetic" in models.metadata(path)["sdbench_synthetic"] for path in paths)
    a, b = (
        np.concatenate([m[name].ravel() for name in base if name.startswith(models.UNET)]).astype(float)
        for m in (base, tuned)
    )
    assert a.std() == pytest.approx(0.05, rel=0.01) and 0.99 < np.corrcoef(a, b)[0, 1] < 0.9999

    before = Path(paths[1]).read_bytes()
    os.remove(paths[1])
    assert [output["path"] for output in sdbench.json("demo", "new/folder", "--family", family)["outputs"]] == [
        paths[1]
    ]
    assert Path(paths[1]).read_bytes() == before


def test_demo_at_full_size_plans_real_sizes(sdbench):
    assert sdbench.json("demo", "d", "--full-size", "--dry-run")["outputs"][0]["size"] == pytest.approx(
        2.13e9, rel=0.01
    )
    assert os.listdir() == []


def test_demo_never_replaces_a_users_file(sdbench):
    Path("demo-sd1-base.safetensors").write_text("mine")
    sdbench.fails("demo", ".", saying="exists")

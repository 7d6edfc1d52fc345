"""Sweeps, and the command that runs on each output."""

import itertools
import os
import re
import subprocess
from pathlib import Path

import loras
import models
import pytest
from conftest import DEVICE
from models import OUT, PROGRAM, UNET, A, B, C, block_names, save

PATTERN = "s-{}.safetensors"


@pytest.mark.parametrize(
    "sweep, singles",
    [
        ("alpha=0:0.3:0.1", {value: value for value in ("0", "0.1", "0.2", "0.3")}),
        ("alpha=GRAD_V, 1", {"GRAD_V": "GRAD_V", "1": "1"}),
        ("in04=1:0:0.5", {value: f"0.2,IN04={value}" for value in ("1", "0.5", "0")}),
        ("IN04-IN08=0,5; 1", {value: f"0.2,IN04-IN08={value}" for value in ("0.5", "1")}),
        ("each=1", {block: f"0.2,{block}=1" for block in block_names("sd1")}),
    ],
)
def test_each_output_is_that_of_a_single_merge(sdbench, abc, sweep, singles):
    report = sdbench.json(
        "merge", A, B, "--alpha", "0.2", "--sweep", sweep, "-o", PATTERN, "--no-sync", "--device", DEVICE
    )
    assert [output["value"] for output in report["outputs"]] == list(singles)
    for label, alpha in singles.items():
        sdbench.ok("merge", A, B, "--alpha", alpha, "-o", OUT, "--force", "--no-sync")
        assert Path(PATTERN.format(label)).read_bytes() == Path(OUT).read_bytes()


def test_a_strength_sweep(sdbench):
    sdbench.ok("lora", "rescale", save(A, loras.every_type()), "--sweep", "current=-1,0.5,1", "-o", PATTERN)
    for value in ("-1", "0.5", "1"):
        sdbench.rescale(A, "--current", value)
        assert Path(PATTERN.format(value)).read_bytes() == Path(OUT).read_bytes()


def test_inputs_are_read_once(large_pair):
    # A shell's counters take in those of the children it has waited for.
    script = '"$@" >/dev/null 2>&1 && cat /proc/$$/io'
    merge = [PROGRAM, "merge", A, B, "--sweep", "alpha=0:1:0.125", "-o", PATTERN, "--no-sync", "--device", "cpu"]
    counters = subprocess.run(["sh", "-c", script, "sh", *merge], capture_output=True, text=True, check=True).stdout
    assert int(re.search(r"rchar: (\d+)", counters)[1]) < 1.5 * (os.path.getsize(A) + os.path.getsize(B))


def test_the_total_is_checked_against_free_space(sdbench):
    room = os.statvfs(".")
    count = room.f_bavail * room.f_frsize // 100
    entry = {"dtype": "F16", "shape": [count], "data_offsets": [0, 2 * count]}
    models.save_raw(A, {UNET + "middle_block.0.w": entry})
    os.truncate(A, os.path.getsize(A) + 2 * count)
    sdbench.fails("merge", A, A, "--sweep", "alpha=0:1:0.01", "-o", PATTERN, saying="free")


@pytest.mark.parametrize(
    "sweep, output, saying",
    [
        ("alpha=0,1", OUT, "needs {}"),
        ("alpha=0:1:0", PATTERN, "step"),
        ("alpha=0:1:1e-9", PATTERN, "limit of 256"),
        ("alpha=0:1:5", PATTERN, "longer than"),
        ("alpha=1,1", PATTERN, "twice"),
        ("IN40=1", PATTERN, "cannot be swept"),
        ("exec=ls", PATTERN, "cannot be swept"),
    ],
)
def test_bad_sweeps(sdbench, abc, sweep, output, saying):
    sdbench.fails("merge", A, B, "--sweep", sweep, "-o", output, saying=saying, status=2)


def test_one_taken_name_stops_the_whole_sweep(sdbench, abc):
    save(PATTERN.format(1), abc[2])
    sdbench.fails("merge", A, B, "--sweep", "alpha=0,1", "-o", PATTERN, saying="s-1.safetensors")


def test_the_command_gets_each_path_as_one_argument(sdbench, abc):
    pattern = "-$(touch ran); 'x\" {}.safetensors"
    sdbench.ok("merge", A, B, "--sweep", "alpha=0,1", "--output=" + pattern, "--exec", "stat -c %s:%n >>log")
    paths = ["./" + pattern.format(value) for value in (0, 1)]
    assert Path("log").read_text().splitlines() == [f"{os.path.getsize(path)}:{path}" for path in paths]
    assert not os.path.exists("ran")


def test_a_failed_command_keeps_the_output(sdbench, abc):
    assert sdbench.run("merge", A, B, "-o", OUT, "--exec", r"printf '\033[2J\033[31msorry\n'; exit 3 # $1") == 1
    assert "[2Jsorry" in sdbench.out and "status 3" in sdbench.said
    assert models.load(OUT).keys() == abc[0].keys()


def test_the_command_as_a_setting(sdbench, abc):
    sdbench.ok("settings", "set", "exec", "echo >>log")
    for extra in ([], ["--no-exec"], ["--dry-run"], ["--exec", "true"]):
        sdbench.ok("merge", A, B, "-o", OUT, "--force", *extra)
    assert Path("log").read_text() == OUT + "\n"
    assert "log" not in str(models.metadata(OUT))


@pytest.mark.parametrize(
    "command", ["echo | tee log", "true; rm x", "true && rm x", "true\nrm x", "echo # note", "ls {}", "echo '$1' | tee"]
)
def test_a_command_whose_last_argument_is_in_doubt_is_refused(sdbench, abc, command):
    sdbench.refuses(A, B, "--exec", command, saying="where the output's path goes", status=2)


@pytest.mark.parametrize("command", ["X=1", "echo >", "echo 'a", " "])
def test_half_a_command_is_refused(sdbench, abc, command):
    sdbench.refuses(A, B, "--exec", command, saying="not complete", status=2)


@pytest.mark.parametrize(
    "command", ['echo "$1" | tee log', "X=1 echo 2>&1 >log\n", """sh -c 'true; echo "$1" >log' sh"""]
)
def test_the_path_arrives_once(sdbench, abc, command):
    assert sdbench.merge(A, B, "--exec", command).keys() == abc[0].keys()
    assert Path("log").read_text() == OUT + "\n"


@pytest.mark.parametrize(
    "first, second, options",
    [
        ("IN04=0,1", "OUT04=0.25,0.75", "--alpha 0.5,IN04={},OUT04={}"),
        ("IN04=0,1", "alpha=0.25,0.75", "--alpha {1},IN04={0}"),
        ("dtype=f32,bf16", "beta:M00=0,1", "--dtype {} --beta 0.5,M00={}"),
        ("IN04=0,1", "IN03-IN05=0.25", "--alpha 0.5,IN03-IN05={1},IN04={0}"),
    ],
)
def test_two_sweeps_give_every_pair(sdbench, abc, first, second, options):
    merge = "merge", A, B, C, "-m", "sum_twice", "--no-sync"
    report = sdbench.json(*merge, "--sweep", first, "--sweep", second, "-o", "s-{}-{}.safetensors")
    pairs = list(itertools.product(*(sweep.split("=")[1].split(",") for sweep in (first, second))))
    assert sorted(output["value"] for output in report["outputs"]) == sorted(map(", ".join, pairs))
    for pair in pairs:
        sdbench.ok(*merge, *options.format(*pair).split(), "-o", OUT, "--force")
        assert Path("s-{}-{}.safetensors".format(*pair)).read_bytes() == Path(OUT).read_bytes()


@pytest.mark.parametrize(
    "sweeps, output, saying",
    [
        ("IN01=0,1 IN02=0,1", PATTERN, "one {} for each"),
        ("IN01=0,1 in01=2,3", "{}-{}.pt", "swept twice"),
        ("IN01=0,1 IN02=0,1 IN03=0,1", "{}{}{}.pt", "at most 2"),
        ("seed=1,11 IN02=1,11", "{}{}.pt", "two outputs would be called 111.pt"),
        ("alpha=0:1:0.05 seed=1:20:1", "{}-{}.pt", "limit of 256"),
        ("step2:alpha=0,1", PATTERN, "no step 2"),
    ],
)
def test_bad_pairs_of_sweeps(sdbench, abc, sweeps, output, saying):
    options = [f"--sweep={sweep}" for sweep in sweeps.split()]
    sdbench.fails("merge", A, B, *options, "-o", output, saying=saying, status=2)

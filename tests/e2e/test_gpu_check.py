"""`doctor --gpu-check` finds each kind of fault, says enough to mend it, and leaves nothing behind."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import methods
import pytest
from conftest import needs_ptx, simulated_gpu, wait_for
from models import BUILD, PROGRAM

CHECK = ["doctor", "--gpu-check", "--quick", "--dir", "d"]


def only(*names):
    return [word for name in names for word in ("--only", name)]


def check(sdbench, *options, fault="", status=0):
    """Each group's results."""
    assert sdbench.run(*CHECK, *options, "--json", env=simulated_gpu(fault)) == status, sdbench.out + sdbench.said
    report, groups = json.loads(sdbench.out), {}
    for result in report["results"]:
        groups.setdefault(result["group"], []).append(result)
    for outcome in ("passed", "failed", "skipped"):
        assert report[outcome] == sum(result["outcome"] == outcome for result in report["results"])
    assert os.listdir("d") == ["gpu-check.jsonl"]
    return groups


def outcomes(results):
    return {result["outcome"] for result in results}


def details(results):
    return "\n".join(line for result in results for line in result.get("details", []))


def test_a_run_ends_with_its_totals_and_is_logged(sdbench):
    sdbench.ok("settings", "set", "exec", "false")
    for _ in range(2):
        lines = sdbench.ok(*CHECK, *only("kernels one term", "weighted_sum"), env=simulated_gpu()).splitlines()
        assert lines[-1] == "38 passed, 0 failed, 0 skipped" and "No GPU was used" in lines[-3]
    log = [json.loads(line) for line in Path("d/gpu-check.jsonl").read_text().splitlines()]
    assert len(log) == 2 * 39 and log[0]["format"] == "sdbench-gpu-check" and log[0]["version"] == 1
    dtypes = ("F16", "BF16", "F32", "F64", "F8_E4M3", "F8_E5M2")
    assert {result["case"] for result in log[2:38]} == {f"{a} to {b}" for a in dtypes for b in dtypes}
    assert sdbench.json("jobs")["jobs"] == []


def test_every_operation_and_method_has_a_group(sdbench):
    groups = " ".join(f"{name}." for name in check(sdbench, "--budget", "1e-9", status=1))
    commands = re.findall(r"^  ([a-z]+(?: [a-z]+)?)  ", sdbench.ok("--help"), re.M)
    operations = commands[: commands.index("demo")]
    wanted = [f"jobs: {name}" for name in operations] + [f"jobs: merge, {name}." for name in methods.ALL]
    assert len(operations) > 10 and [name for name in wanted if name not in groups] == [] and "speed" not in groups


def test_a_wrong_kernel_is_shown_with_its_bits_and_stops_nothing(sdbench):
    groups = check(sdbench, *only("euclidean", "kernels band"), fault="bad-roots", status=1)
    assert outcomes(groups["kernels: band"]) == {"passed"} and len(groups["kernels: euclidean"]) == 42
    case = next(result for result in groups["kernels: euclidean"] if result["case"] == "F32 to F32")
    assert re.match(r"on \d+ special values: \d+ of \d+ values differ", case["details"][0])
    word = r"0x([0-9A-F]{8}) \(\S+\)"
    for line in case["details"][1:4]:
        got, wanted, *_ = re.fullmatch(
            rf"  \[\d+\] got {word}, wanted {word}, from {word}, {word}, {word}", line
        ).groups()
        assert got != wanted


@pytest.mark.parametrize(
    "fault, group, saying",
    [
        ("miscounts", "kernels: clip", r"it counts \d+ NaN"),
        ("bad-copies", "kernels: one term", "guard bytes after"),
        ("tf32", "kernels: products", "products of .* differ"),
        ("bad-transforms", "kernels: transforms", "filtered values differ"),
        ("skip:move_kernel", "kernels: sorting", r"moved values differ\n  \[0\] got 0x5A5A "),
        ("skip:scatter_kernel", "kernels: sorting", "ranks differ|nothing has written"),
        ("miscounts", "kernels: selection", "lost count"),
        ("bad-copies", "kernels: sums", "got .*wanted"),
        ("bad-copies", "jobs: convert", r"values differ in .*\n  \[\d+\] got 0x"),
        ("bad-products", "jobs: lora apply", "relative error is"),
        ("bad-products", "jobs: lora resize", "relative error of the LoRA's change"),
        ("bad-transforms", "jobs: merge, distribution_crossover", "relative error is"),
        ("no-cublas", "facts: costs", "cuBLAS is not installed"),
        ("bad-roots", "speed: merge", "on the GPU: .*other results"),
    ],
)
def test_each_kind_of_fault_is_found(sdbench, fault, group, saying):
    results = check(sdbench, "--full", *only(group), fault=fault, status=1)[group]
    assert "failed" in outcomes(results) and re.search(saying, details(results))


@pytest.mark.parametrize(
    "fault, saying",
    [("spoil", "launch failure"), ("crash", "died: Aborted\n.*planted crash"), ("hang", "did not finish in 5 s")],
)
def test_a_spoilt_context_a_crash_or_a_hang_costs_one_group(sdbench, fault, saying):
    options = ["--timeout", 5] if fault == "hang" else []
    groups = check(sdbench, *only("kernels clip", "products"), *options, fault=f"{fault}:clip_kernel", status=1)
    assert "failed" in outcomes(groups["kernels: clip"]) and re.search(saying, details(groups["kernels: clip"]))
    assert outcomes(groups["kernels: products"]) == {"passed"}


def test_a_spent_budget_lists_what_did_not_run_and_is_no_pass(sdbench):
    groups = check(sdbench, *only("kernels clip", "products"), "--budget", 2, fault="hang:clip_kernel", status=1)
    assert outcomes(groups["kernels: clip"] + groups["kernels: products"]) == {"skipped"}
    assert "not started" in details(groups["kernels: products"]) and not json.loads(sdbench.out)["complete"]
    assert sdbench.run(*CHECK, "--budget", "1e-9", env=simulated_gpu()) == 1 and "NOT A PASS" in sdbench.out


def start_hanging():
    """Returns the check and its child, which is stuck in a kernel."""
    env = os.environ | simulated_gpu("hang:combine")
    process = subprocess.Popen([PROGRAM, *CHECK, *only("weighted_sum")], env=env, stdout=subprocess.DEVNULL)
    wait_for(lambda: list(Path("d").glob("*/small/cpu.safetensors")))
    return process, Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().strip()


@needs_ptx
def test_an_interrupt_ends_the_group_and_removes_the_scratch_folder():
    process, child = start_hanging()
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130 and os.listdir("d") == ["gpu-check.jsonl"] and not os.path.exists(f"/proc/{child}")


@needs_ptx
def test_the_next_run_removes_only_what_a_killed_one_left(sdbench):
    process, _ = start_hanging()
    Path("d/gpu-check-my-own").mkdir()
    before = set(os.listdir("d"))
    sdbench.ok(*CHECK, *only("the card"), env=simulated_gpu())
    assert set(os.listdir("d")) == before and len(before) == 3
    process.kill()
    process.wait()
    sdbench.ok(*CHECK, *only("the card"), env=simulated_gpu())
    assert set(os.listdir("d")) == {"gpu-check.jsonl", "gpu-check-my-own"}


def test_the_timings_end_as_a_table(sdbench):
    lines = sdbench.ok(*CHECK, "--full", *only("speed merge", "speed resize"), env=simulated_gpu()).splitlines()
    heading, _, *rows = ([cell.strip() for cell in line.split("|")] for line in lines if line.startswith("|"))
    table = [dict(zip(heading, row, strict=True)) for row in rows]
    assert [row["Job"] for row in table] == ["merge", "lora resize"]
    assert all(int(row["Launches"]) > 200 and re.fullmatch(r"\d+\.\d\d s", row["GPU"]) for row in table)


def test_without_a_gpu_it_fails_at_once(sdbench):
    assert "no NVIDIA driver" in details(*check(sdbench, fault="no-driver", status=1).values())


@needs_ptx
def test_a_stand_in_that_was_not_asked_for_is_no_gpu():
    shutil.copy(PROGRAM, "sdbench")
    shutil.copy(BUILD / "tests" / "simulated-cuda.so", "sdbench-cuda.so")
    env = os.environ | {"SDBENCH_CUDA_MODULE": "", "LD_LIBRARY_PATH": str(BUILD / "lib")}
    result = subprocess.run(["./sdbench", *CHECK], env=env, capture_output=True, text=True)
    assert result.returncode == 1 and "did not ask for it" in result.stdout


@pytest.mark.parametrize(
    "options, saying, status",
    [
        (["--full"], "goes with --gpu-check", 2),
        (["--gpu-check", "--only", "speed"], "matches no group.*--full", 2),
        (["--gpu-check", "--budget", 0], "budget", 2),
        (["--gpu-check", "--dir", "/dev/null/d"], "/dev/null", 1),
    ],
)
def test_wrong_options_are_refused(sdbench, options, saying, status):
    sdbench.fails("doctor", *options, saying=saying, status=status)

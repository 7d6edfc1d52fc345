"""The queue and the Jobs screen, driven through tmux."""

import os
import signal

import models
import pytest
from conftest import faults, simulated_gpu, stalled, wait_for
from models import A, B, C, assert_rounded

MIX = "mix.safetensors"


def test_progress_queue_and_cancel_while_working(window, abc):
    window.open(A, B, env=faults("slow") | simulated_gpu("no-driver"))
    window.press("e", *["j"] * 7, "Enter", "1", "Enter", "Escape", "r", "r", "l")
    window.expect(r"BASE .* 0\.55", r"job 1 .*\d+% .*/s", r"Jobs \(2\)")
    window.press("5")
    window.expect(r"1 +mix.safetensors +writing .*% .*/s .* cpu", "2 +mix-2.safetensors +queued")
    window.press("x", "k", "x")
    window.expect("mix.safetensors +cancelled", "mix-2.safetensors +cancelled")
    assert sorted(os.listdir()) == [A, B, C]


def test_a_failure_is_shown_and_the_queue_goes_on(window, abc):
    window.open(A, B)
    window.expect("ready")
    os.rename(B, "away")
    window.press("r")
    window.expect("job 1 failed")
    models.save(B, abc[1] | {"ztsnr": abc[1][models.FIRST_CONV][:0]})
    window.press("r", "5")
    window.expect("1 +mix.safetensors +failed", r"2 +mix.safetensors +done \(!\)", "warning .*ztsnr")


@pytest.mark.parametrize(
    "fault, patterns",
    [
        ("", [r"device +cuda:0", r"on GPU +\d+ of \d+ tensors"]),
        ("no-driver", ["no GPU +no NVIDIA driver"]),
        ("full", ["no GPU .*out of memory"]),
        ("mid-job", ["CPU instead.*during the job"]),
    ],
)
def test_auto_takes_the_gpu_or_says_why_not(window, abc, fault, patterns):
    window.open(A, B, env=simulated_gpu(fault))
    window.press("r", "5")
    window.expect("done", *patterns)
    assert_rounded(models.load(MIX), models.merged("weighted_sum", abc[:2], 0.5))


@pytest.mark.parametrize("choice, finishes", [("f", True), ("c", False)])
def test_quitting_asks_while_jobs_run(window, abc, choice, finishes):
    window.open(A, B, env=faults("stall", *["slow"] * (not finishes)) | simulated_gpu("no-driver"))
    with stalled("writes"):
        window.press("r", "q")
        window.expect("1 job is still running")
        window.press(choice, "Enter")
        window.expect(without="still running")
    wait_for(window.has_ended)
    assert os.path.exists(MIX) == finishes


def test_jobs_outlive_the_terminal_and_then_it_exits(window, abc):
    window.open(A, B, env=faults("stall") | simulated_gpu())
    with stalled("writes"):
        window.press("r", "r")
        window.expect(r"Jobs \(2\)")
        window.send("kill-server")
    wait_for(window.has_ended)
    assert_rounded(models.load("mix-2.safetensors"), models.merged("weighted_sum", abc[:2], 0.5))


def test_sigterm_cancels(window, abc):
    window.open(A, B, env=faults("slow", "stall"))
    with stalled("writes"):
        window.press("r")
        window.expect("job 1")
        os.kill(window.pid, signal.SIGTERM)
    wait_for(window.has_ended)
    assert sorted(os.listdir()) == [A, B, C]

"""Keys that depend on background work wait for it. The disk stalls until the workbench says that they do."""

import fcntl
import os
from pathlib import Path

import loras
import models
import numpy as np
import pytest
from conftest import faults, stalled
from loras import IN, MIDDLE
from models import OUT, A, B, save


def type_ahead(window, *keys, awaited):
    window.send("send-keys", *keys)
    window.expect(f"waiting for {awaited} +Esc gives up")


def test_a_resize_waits_for_its_estimate(window):
    with stalled():
        window.open(save(IN, loras.by_block()[0]), env=faults("stall"))
        type_ahead(window, "z", "Up", "Up", "Left", "r", awaited="the modules' strengths")
    window.expect("done: in-rank2")


def test_a_resize_starts_from_the_suggested_rank_when_the_spectra_are_slow(window):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(800, 5)))[0] for _ in range(2))
    window.open(save(IN, {f"{MIDDLE}.diff": (left @ right.T).astype(np.float32)}), env=faults("stall"))
    window.expect(r"M00 .* 2\.2")
    with stalled():
        type_ahead(window, "z", "Right", awaited="the singular values")
    window.expect("in-rank6")


@pytest.mark.parametrize("key", ["Escape", "C-c"])
def test_giving_up_drops_the_held_keys_and_frees_the_next(sdbench, window, key):
    with stalled():
        window.open(save(IN, loras.by_block()[0]), env=faults("stall"))
        type_ahead(window, "z", "Up", "r", awaited="the modules' strengths")
        window.press(key)
        window.expect("Measuring the modules", without="waiting")
        window.press("r")
        window.expect("no rank to choose yet")
        window.press(key)
        window.expect(without="Resize")
    window.press("z")
    window.expect("r writes .*in-rank1")
    assert "No jobs yet" in sdbench.ok("jobs")


def test_sorting_by_strength_waits_for_the_strengths(window):
    tensors, blocks = loras.by_block()
    norms = {name: np.linalg.norm(change) for name, change in loras.deltas(tensors).items()}
    with stalled():
        window.open(save(IN, tensors), env=faults("stall"))
        type_ahead(window, "Enter", "s", "j", "Enter", awaited="the modules' strengths")
    window.expect(f"{blocks[sorted(norms, key=norms.get)[-2]]} weight 1")


def test_models_waits_for_the_folder_and_for_a_match(window, abc):
    os.mkdir("sub")
    save("sub/inner.safetensors", abc[0])
    window.open(".", env=faults("stall"))
    with stalled("lists"):
        type_ahead(window, "Enter", "a", awaited="the folder")
    window.expect("A inner")
    save("sub/large.safetensors", models.model("sdxl", 0))
    with stalled():
        type_ahead(window, "C-l", "/", "SDXL", "Enter", "b", awaited="a match")
    window.expect("B large")


def test_keys_after_a_recipe_act_on_it(sdbench, window, abc):
    sdbench.merge(A, B, "--alpha", 0.2)
    window.open(".", env=faults("stall"))
    with stalled():
        type_ahead(window, "End", "r", "l", awaited=OUT)
    window.expect(r"BASE α 0\.25")


def test_the_whole_plan_is_that_of_the_last_key(window, abc):
    window.open(A, B, size=(100, 50), env=faults("stall"))
    window.expect("ready")
    with stalled():
        type_ahead(window, "=", "0.125", "Enter", "v", awaited="the plan")
    window.expect("─ Plan", r"│.*BASE +0\.125")


def test_jobs_waits_for_the_history(sdbench, window, abc):
    sdbench.merge(A, B)
    window.open(A, B, env=faults("stall"))
    with stalled("lists"):
        type_ahead(window, "5", "x", awaited="the history")
    window.expect("job 1 has ended already")


def test_a_preset_can_be_picked_as_soon_as_it_is_saved(sdbench, window, abc):
    sdbench.ok("presets", "save", "other", "0.1")
    window.open(A, B)
    (lock,) = Path("..").glob("*/sdbench/presets*lock")
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        type_ahead(window, "l", "s", "mine", "Enter", "l", "l", "p", "mine", "Enter", "j", "h", awaited="the presets")
    window.expect(r"IN00 α 0\.45", r"BASE .* 0\.55")

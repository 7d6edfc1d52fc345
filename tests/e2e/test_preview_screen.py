"""The live preview, the tensor table, recipes, sweeps and Tools, driven through tmux."""

import json
import os
import re
import shlex
from pathlib import Path

import models
import numpy as np
import pytest
from models import OUT, A, B, C, as_text, assert_rounded, block_of, random_weights, save, wide

ALPHA = random_weights("sd1", 3)


@pytest.fixture
def tenth(abc):
    """B is A and a tenth."""
    save(B, {name: wide(tensor) * 1.1 if block_of(name, "sd1") else tensor for name, tensor in abc[0].items()})


def test_the_figures_follow_the_slider(window, tenth):
    window.open(A, B)
    window.expect("differs from A by 10.0%", r"IN07 .* 0\.50 +10\.0%", "result .* 5.00% from A, 5.00% from B")
    window.press("=", "0.8", "Enter")
    window.expect("BASE α 0.8 · 8.00% from A, 2.00% from B")
    window.press("A", "=", "0.25", "Enter")
    window.expect("result .* 2.50% from A, 7.50% from B")


def test_a_replaced_input_is_measured_again(window, abc, tenth):
    window.open(A, B)
    window.expect("differs from A by 10.0%")
    save(B, abc[1])
    window.press("l")
    window.expect("differs from A by 141%")


@pytest.mark.parametrize("size", [(80, 24), (160, 50)])
def test_a_blocks_tensors(window, abc, tenth, size):
    window.open(A, B, size=size)
    window.press("j", "Enter")
    window.expect("IN00 of A", "time_embed.0.bias")
    window.press("/", "input_blocks.0.0.weight", "Enter")
    tensor = wide(abc[0][models.FIRST_CONV])
    screen = window.expect(
        r"1/1\b", r"A F16 mean \S+ std \d", "B F64 mean", "B-A 10.0%, cosine 1.0", "result 5.00% from A"
    )
    shown = re.search(r"A F16 mean (\S+) std (\S+) min (\S+) max (\S+) norm (\S+)", screen).groups()
    wanted = [tensor.mean(), tensor.std(), tensor.min(), tensor.max(), np.linalg.norm(tensor)]
    assert list(map(float, shown)) == pytest.approx(wanted, rel=0.01, abs=0.001)


def test_a_models_tensors_sort(window, abc):
    save(A, abc[0] | {models.UNET + "loudest": np.array([-900, 900], np.float16)})
    window.open()
    window.press("/", A, "Enter", "Enter")
    window.expect("by name", "1/1132")
    window.press("l", "l", "l", "l")
    window.expect("by std")
    window.press("Home")
    window.expect("min -900 max 900")


def shown_alpha(window):
    window.press("o", "C-u", "check", "Enter", "r")
    window.expect("done: check")
    return models.recipe("check.safetensors")["options"]["alpha"]


def test_a_recipe_opens_into_the_sliders(sdbench, window, abc):
    sdbench.merge(A, B, C, "-m", "add_difference", "--alpha", as_text(ALPHA), "--clip")
    window.open()
    window.press("/", "out", "Enter", "r")
    window.expect("add_difference", "clip", "ready")
    assert shown_alpha(window) == ALPHA
    assert Path("check.safetensors").read_bytes() == Path(OUT).read_bytes()


def test_a_recipe_that_cannot_be_loaded_changes_nothing(window, abc):
    recipe = {"operation": "merge", "inputs": [C, A], "options": {"alpha": "1,2,3"}}
    save(OUT, abc[0], {"sdbench_recipe": json.dumps(recipe)})
    window.open(A, B)
    window.press("l", "e", "Enter", "Escape", "1", "/", "out", "Enter", "r")
    window.expect("alpha: ")
    window.press("2")
    window.expect("A a .* B b ", "BASE α 0.55", "e clip")


def test_fit_loads_the_sliders(window, abc):
    save(OUT, models.merged("weighted_sum", abc[:2], ALPHA))
    window.open(A, B)
    window.press("1", "/", "out", "Enter", "f")
    window.expect("explain")
    window.press("Escape")
    assert shown_alpha(window) == pytest.approx(ALPHA, abs=1e-3)


def test_a_useless_fit_leaves_the_sliders(window, abc):
    save(OUT, models.merged("weighted_sum", [abc[0], abc[2]], 0.001))
    window.open(A, B)
    window.press("l", "1", "/", "out", "Enter", "f")
    window.expect("no merge of these")
    window.press("2")
    window.expect("BASE α 0.55")


def test_a_recipe_finds_its_inputs_beside_the_picks(sdbench, window, abc):
    sdbench.merge(A, C, "--alpha", "0.3")
    os.mkdir("far")
    for name in (A, B, C):
        os.rename(name, "far/" + name)
    window.open("far/" + A, "far/" + B)
    window.press("1", "h", "/", "out", "Enter", "r")
    window.expect("A a .* B c ", "BASE α 0.3", "ready")


def test_the_command_line_does_what_the_screen_would(sdbench, window, abc):
    window.open(A, B, size=(400, 30))
    window.press("l", "j", "h", "o", "C-u", "it's mine", "Enter", "C")
    line = re.search(r"sdbench (merge .*)", window.expect("sdbench merge"))[1]
    assert "--alpha 0.5,BASE=0.55,IN00=0.45" in line
    sdbench.ok(*shlex.split(line))
    alpha = dict.fromkeys(ALPHA, 0.5) | {"BASE": 0.55, "IN00": 0.45}
    assert_rounded(models.load("it's mine.safetensors"), models.merged("weighted_sum", abc[:2], alpha))


def test_a_sweep_and_its_commands_output(sdbench, window, abc):
    sdbench.ok("settings", "set", "exec", "test -t 0 -o -t 1 || (: </dev/tty) 2>/dev/null || basename $1")
    window.open(A, B, size=(100, 40))
    window.press("j", "x", "Enter")
    window.expect("5 outputs")
    window.press("r", "5")
    window.expect("done", r"printed .*0\.75.safetensors")
    swept = sorted(models.recipe(name)["options"]["alpha"]["IN00"] for name in os.listdir() if "mix" in name)
    assert swept == [0, 0.25, 0.5, 0.75, 1]


def test_tools_runs_an_operation_from_its_options(sdbench, window, abc):
    window.open(A, B, size=(100, 40))
    window.press("4")
    window.expect("merge +convert +lora", "A is needed", "no-sync", "set-meta")
    window.press(
        "a", "Home", "j", "j", "j", "Enter", "C-u", OUT, "Enter", "j", "j", "Enter", "C-u", "0.3", "Enter", "r"
    )
    window.expect("done: out")
    assert_rounded(models.load(OUT), models.merged("weighted_sum", abc[:2], 0.3))

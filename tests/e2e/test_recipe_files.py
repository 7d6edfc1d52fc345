"""Writing recipe files, version 2 by hand, and the ancestors that outputs carry."""

import json
import os
import shutil
from pathlib import Path

import loras
import models
import numpy as np
import pytest
import stacks
from models import OUT, UNET, A, B, C, save
from test_recipes import AGAIN, same_bytes, write

STEP = "step.safetensors"


@pytest.fixture
def small():
    """A, B and C with a few tensors."""
    names = [f"{UNET}{block}.0.weight" for block in ("input_blocks.4", "middle_block", "output_blocks.11")]
    trio = [{name: stacks.noise([seed, len(name)], 16, 16, dtype=np.float16) for name in names} for seed in range(3)]
    for path, model in zip((A, B, C), trio, strict=True):
        save(path, model)
    return trio


def read(path):
    return json.loads(Path(path).read_text())


def step(name, *inputs, **options):
    return {"id": name, "operation": "merge", "inputs": list(inputs), "options": options}


def by_hand(*steps, **fields):
    return {"format": "sdbench-recipe", "version": 2, "inputs": {"a": A, "b": B}, "steps": list(steps)} | fields


def test_the_stored_example(sdbench, abc):
    sdbench.ok("run", shutil.copy(Path(__file__).parent / "recipe-v2.json", "."), "-o", OUT)
    alpha = dict.fromkeys(models.block_names("sd1"), 0.4) | {"IN04": 1}
    mix = models.merged("weighted_sum", abc[:2], alpha)
    models.assert_rounded(models.load(OUT), models.merged("add_difference", [mix, abc[2], abc[1]], 0.7))
    assert models.load(OUT)[models.FIRST_CONV].dtype == np.float32


def test_a_recipe_file_gives_the_bytes_of_the_job_itself(sdbench, small):
    options = A, B, "--alpha", "GRAD_V", "--set-meta", "title=mix"
    sdbench.merge(*options)
    sdbench.ok("merge", *options, "-o", "ab.json")
    sdbench.ok("run", "ab.json", "-o", "copy.json")
    sdbench.ok("run", "copy.json", "-o", AGAIN)
    assert same_bytes("ab.json", "copy.json") and same_bytes(OUT, AGAIN) and models.recipe(OUT)["version"] == 1


def test_inputs_are_found_by_their_paths_from_the_recipe(sdbench, small):
    os.makedirs("all/models")
    paths = [shutil.move(path, os.fsdecode(b"all/models/\xff") + path) for path in (A, B)]
    sdbench.ok("merge", *paths, "-o", "all/new/recipes/ab.json", "--parents")
    os.rename("all", "moved")
    os.symlink("moved/new/recipes/ab.json", "link.json")
    for recipe in ("moved/new/recipes/ab.json", "link.json"):
        models.assert_rounded(sdbench.convert(recipe), models.merged("weighted_sum", small[:2], 0.5))
        assert "warning" not in sdbench.said and "/" not in models.metadata(OUT)["sdbench_recipe"]


@pytest.mark.parametrize(
    "text",
    [
        '{"activation text": "ink"}',
        '{"steps": [20], "format": "png"}',
        "",
        '{"format": "sdbench-recipe", "version": 3}',
    ],
)
def test_only_a_recipe_is_replaced(sdbench, small, text):
    Path("taken.json").write_text(text)
    sdbench.fails("merge", A, B, "-o", "taken.json", "--force", saying="taken.json .*choose another name")
    sdbench.ok("merge", A, B, "-o", "ab.json")
    sdbench.fails("merge", "ab.json", C, "-o", "ab.json", saying="--force")
    sdbench.ok("merge", "ab.json", C, "-o", "ab.json", "--force")
    assert len(read("ab.json")["steps"]) == 2


def test_a_command_that_is_given_runs_on_the_recipe(sdbench, small):
    sdbench.ok("merge", A, B, "-o", "ab.json", "--exec", "echo >>log")
    assert Path("log").read_text() == "ab.json\n"


def test_stored_defaults_are_for_the_final_model(sdbench, small):
    sdbench.ok("settings", "set", "dtype", "bf16")
    sdbench.ok("settings", "set", "exec", "echo >>log")
    sdbench.ok("merge", A, B, "-o", "ab.json")
    sdbench.ok("run", "ab.json", "-o", "copy.json")
    assert "bf16" not in Path("copy.json").read_text() and not os.path.exists("log")
    sdbench.ok("run", "copy.json", "-o", OUT)
    assert {tensor.dtype for tensor in models.load(OUT).values()} == {"BF16"} and Path("log").read_text() == OUT + "\n"


def test_refusals_come_early_and_allow_is_not_stored(sdbench, small):
    sdbench.fails("merge", A, B, "--alpha", 50, "-o", "ab.json", saying="large-weight")
    sdbench.ok("merge", A, B, "--alpha", 50, "-o", "ab.json", "--allow", "large-weight")
    assert "give it again" in sdbench.said
    sdbench.fails("convert", "ab.json", "-o", OUT, saying="ab.json: .*large-weight")
    sdbench.convert("ab.json", "--allow", "large-weight")


def test_a_step_is_there_once_however_often_it_is_used(sdbench, small):
    sdbench.ok("merge", A, B, "-o", "ab.json")
    sdbench.ok("merge", "ab.json", C, "-o", "left.json")
    sdbench.ok("merge", C, "./ab.json", "-o", "right.json")
    sdbench.ok("merge", "left.json", "right.json", "ab.json", "-m", "triple_sum", "-o", "all.json")
    assert [len(read("all.json")[key]) for key in ("inputs", "steps")] == [3, 4]

    ladder = [step("0", "a", "b")] + [step(str(i), str(i - 1), str(i - 1)) for i in range(1, 128)]
    sdbench.ok("run", write(by_hand(*reversed(ladder))), "-o", OUT)
    models.assert_rounded(models.load(OUT), models.merged("weighted_sum", small[:2], 0.5))
    sdbench.fails("convert", "recipe.json", "-o", AGAIN, saying="limit of 128 steps")


def test_files_with_confusing_names(sdbench, small):
    os.rename(C, "step 1")
    os.rename(B, "model.json")
    sdbench.ok("merge", A, "model.json", "-o", "ab.json")
    got = sdbench.merge("ab.json", "step 1", "--rounding", "nearest")
    models.assert_rounded(got, models.merged("sum_twice", small, 0.5, 0.5))
    sdbench.ok("run", OUT, "-o", AGAIN)
    assert same_bytes(OUT, AGAIN)


@pytest.mark.parametrize(
    "recipe, saying",
    [
        (by_hand(step("x", "a", "y"), step("y", "x", "b"), output={"from": "x"}), "cycle"),
        (by_hand(step("x", "a", "b", vae="x")), "cycle"),
        (by_hand(step("x", "a", "b"), inputs={"a": A, "b": "recipe.json"}), "cycle|not found"),
        (by_hand(step("x", "a", "b"), inputs={"a": A, "b": "./recipe.json"}), "cycle"),
        (by_hand(step("x", "a", "nowhere")), 'step "x": "nowhere" is missing'),
        (by_hand(step("x", "a", "b"), output={"from": "a"}), "step is missing"),
        (by_hand(step("x", "a", "b"), step("y", "a", "b")), "2 steps could be the last"),
        (by_hand(step("x", "a", "b"), step("x", "a", "b")), '"x" is given twice'),
        (by_hand(step("a", "b", "b")), '"a" is given twice'),
        (by_hand(step("x", "b", "a", vae="a")), "also a choice"),
        (by_hand(step("x", "a", "b", alpah=1)), 'step "x": .*alpah'),
        (by_hand(step("x", "a", "b"), output={"from": "x", "exec": "true"}), 'cannot set "exec"'),
        (by_hand(step("x", "a"), step("y", "x", "b")), "x of recipe.json: merge takes"),
        (by_hand(*(step(str(i), str(i + 1), "a") for i in range(5000))), "limit of 128"),
    ],
)
def test_bad_recipes(sdbench, small, recipe, saying):
    for command in ("run", "convert"):
        sdbench.fails(command, write(recipe), "-o", OUT, saying=saying)


def test_recipe_files_within_recipe_files(sdbench, small):
    for i in range(130):
        write(by_hand(step("x", "a", "b"), inputs={"a": f"{i - 1}.json" if i else A, "b": B}), f"{i}.json")
    models.assert_rounded(sdbench.convert("1.json"), models.merged("weighted_sum", small[:2], 0.75))
    sdbench.fails("convert", "129.json", "-o", AGAIN, saying="limit of 128")
    write(by_hand(step("x", "a", "b"), inputs={"a": A, "b": "2.json"}), "0.json")
    sdbench.fails("convert", "2.json", "-o", AGAIN, saying="cycle")
    sdbench.fails("convert", write({"description": "a sidecar"}), "-o", AGAIN, saying="neither a recipe")


@pytest.mark.parametrize(
    "first", ["--alpha 0.3", "-m slerp --dtype bf16", "--alpha 0.0001 --seed 3", "--dtype f8e4m3 --rounding stochastic"]
)
def test_deleted_intermediates_give_the_same_bytes(sdbench, small, first):
    sdbench.ok("merge", A, B, *first.split(), "-o", STEP)
    sdbench.ok("sparsify", STEP, "--sparsity", 0.2, "-o", "thin.ckpt")
    sdbench.merge("thin.ckpt", C, STEP, "-m", "add_difference", "--alpha", 0.001, "--dtype", "f16")
    for gone in ("thin.ckpt", STEP):
        os.remove(gone)
        sdbench.ok("run", OUT, "-o", AGAIN, "--force")
        assert f"{gone} is gone" in sdbench.said and same_bytes(OUT, AGAIN)


def test_an_intermediate_that_comes_out_differently_is_refused(sdbench, small):
    sdbench.ok("merge", A, B, "-o", STEP)
    sdbench.ok("merge", STEP, C, "-o", "final.json")
    os.rename(STEP, "../kept")
    recipe = read("final.json")
    recipe["steps"][0]["options"]["alpha"] = 0.4
    sdbench.fails("run", write(recipe), "-o", OUT, saying=STEP)
    sdbench.ok("merge", B, C, "-o", STEP)
    sdbench.fails("run", "final.json", "-o", OUT, saying="has changed.*rename it")
    os.remove(A)
    os.rename("../kept", STEP)
    sdbench.ok("run", "final.json", "-o", OUT)
    os.remove(STEP)
    sdbench.fails("run", OUT, "-o", AGAIN, saying=f"{STEP} is gone.*{A} is not found")


def test_a_deleted_lora_that_has_to_be_written_first(sdbench):
    lora = loras.module("lora_te_text_model_encoder_layers_0_mlp_fc1")
    sdbench.lora("resize", save(stacks.X, lora), "--rank", 1, out=STEP)
    sdbench.lora("apply", save(A, stacks.model_for(lora)), STEP)
    os.remove(STEP)
    sdbench.fails("run", OUT, "-o", AGAIN, saying="--from step1")
    sdbench.ok("run", OUT, "--from", "step1", "-o", STEP)
    sdbench.ok("run", OUT, "-o", AGAIN)
    assert same_bytes(OUT, AGAIN)


def test_ancestors_and_earlier_steps_keep_no_lost_metadata(sdbench, small):
    for first in (STEP, "first.json"):
        sdbench.ok("merge", A, B, "--set-meta", "note=private", "--set-meta", "title=mix", "-o", first)
        sdbench.merge(first, C, "--drop-meta", "note")
        assert b"private" not in Path(OUT).read_bytes() and models.metadata(OUT)["title"] == "mix"
        sdbench.ok("run", OUT, "-o", AGAIN, "--force")
        assert same_bytes(OUT, AGAIN)
        sdbench.merge(C, first)
        assert b"private" not in Path(OUT).read_bytes() and b"title" not in Path(OUT).read_bytes()
    for glob in ("*", "sdbench_earlier_recipe"):
        sdbench.convert(STEP, "--drop-meta", glob)
        assert B not in str(models.metadata(OUT)) and models.recipe(OUT)["version"] == 1


DESCRIBED = {"name": "x", "size": 1, "fingerprint": "0", "sample": "0"}


@pytest.mark.parametrize(
    "stored",
    [
        "{",
        {"format": "sdbench-recipe", "version": 3},
        {"operation": "demo", "inputs": []},
        {"operation": "convert", "inputs": ["/home/someone/x"]},
        {"operation": "convert", "inputs": [DESCRIBED], "options": {"future": 1}},
        {"operation": "lora prune", "inputs": [DESCRIBED], "options": {"order": "some/file"}},
        {"operation": "convert", "inputs": [DESCRIBED], "options": {"set-meta": ["lora_alpha=2"]}},
    ],
)
def test_a_recipe_that_cannot_be_an_ancestor_is_left_out(sdbench, small, stored):
    save(A, small[0], {"sdbench_recipe": stored if isinstance(stored, str) else json.dumps(stored)})
    sdbench.merge(A, B)
    assert models.recipe(OUT)["version"] == 1


def test_a_recipe_that_a_web_ui_has_copied_is_no_ancestor(sdbench, small):
    sdbench.merge(A, B)
    save(STEP, small[2], models.metadata(OUT) | {"sd_merge_recipe": "{}"})
    sdbench.merge(STEP, B)
    assert models.recipe(OUT)["version"] == 1


def test_old_generations_are_cut(sdbench, small):
    inputs = {"f0": DESCRIBED} | {f"f{i}": DESCRIBED | {"name": f"x{i}", "from": f"s{i - 1}"} for i in range(1, 128)}
    steps = [{"id": f"s{i}", "operation": "convert", "inputs": [f"f{i}"]} for i in range(128)]
    save(A, small[0], {"sdbench_recipe": json.dumps(by_hand(*steps, inputs=inputs))})
    sdbench.merge(A, B)
    recipe = models.recipe(OUT)
    assert len(recipe["steps"]) == 128 and recipe["inputs"]["input1"] == DESCRIBED | {"name": "x1"}
    sdbench.ok("run", OUT, "-o", AGAIN)
    assert same_bytes(OUT, AGAIN)


def test_removed_metadata_stays_out_when_a_model_is_computed_again(sdbench, small):
    save(A, small[0], {"folder": "private", "ss_output_name": "private", "modelspec.prediction_type": "epsilon"})
    edits = "--drop-meta", "fold*", "--set-meta", "ss_output_name=public", "--set-meta", "modelspec.prediction_type=v"
    sdbench.ok("convert", A, *edits, "-o", STEP)
    sdbench.merge(STEP, B, "--alpha", 0.2)
    os.remove(STEP)
    sdbench.ok("run", OUT, "-o", AGAIN)
    assert b"private" not in Path(AGAIN).read_bytes() and b"public" not in Path(AGAIN).read_bytes()
    assert models.metadata(AGAIN)["modelspec.prediction_type"] == "v" and models.recipe(AGAIN) == models.recipe(OUT)


def test_a_tag_finds_a_recipe_unless_a_lora_has_its_name(sdbench):
    tensors, _ = loras.by_block()
    save(loras.IN, tensors)
    os.makedirs("library/recipes")
    sdbench.ok("settings", "add-folder", "library")
    sdbench.ok("lora", "rescale", loras.IN, "--current", 0.5, "-o", "library/recipes/Soft.json")
    Path("soft.json").write_text('{"activation text": "a web UI\'s notes"}')

    def assert_share(share):
        sdbench.ok("lora", "merge", "<lora:soft:0.5>", "-o", OUT, "--force")
        got = loras.deltas(models.load(OUT))
        for name, change in loras.deltas(tensors).items():
            np.testing.assert_allclose(got[name], share * change, atol=1e-5)

    assert_share(0.25)
    shutil.copy("library/recipes/Soft.json", "library/soft.json")
    sdbench.fails("lora", "merge", "<lora:soft>", "-o", AGAIN, saying="two LoRAs are called soft")
    shutil.copy(loras.IN, "soft.safetensors")
    assert_share(0.5)


def test_inspect_says_where_a_recipe_is_mistyped(sdbench):
    Path("typed.json").write_text('{"format": "sdbench-recipe",\n"version": 2,}')
    sdbench.fails("inspect", "typed.json", saying="line 2")


@pytest.mark.parametrize("key", ["trainer", "[né]\\*"])
def test_a_replaced_value_of_any_key_stays_out_when_a_model_is_computed_again(sdbench, small, key):
    save(A, small[0], {key: "private", "licence": "kept"})
    sdbench.ok("convert", A, "--set-meta", f"{key}=public", "-o", STEP)
    sdbench.merge(STEP, B, "--alpha", 0.2)
    os.remove(STEP)
    sdbench.ok("run", OUT, "-o", AGAIN)
    found = models.metadata(AGAIN)
    assert key not in found and found["licence"] == "kept" and key not in found["sdbench_recipe"]

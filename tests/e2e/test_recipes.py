"""Replaying recipes: this program's, handwritten ones, and the web UIs'."""

import json
import os
from pathlib import Path

import loras
import models
import numpy as np
import pytest
from models import OUT, A, B, C, as_text, assert_rounded, random_weights, save

AGAIN = "again.safetensors"
ALPHA = random_weights("sd1", 4)


def write(recipe, path="recipe.json"):
    Path(path).write_text(json.dumps(recipe))
    return path


def same_bytes(first, second):
    return Path(first).read_bytes() == Path(second).read_bytes()


def test_a_model_and_its_exported_recipe_give_the_same_bytes(sdbench, abc):
    options = ["--alpha", as_text(ALPHA), "--beta", "GRAD_V", "--clip", "--dtype", "bf16", "--set-meta", "title=é"]
    sdbench.merge(A, B, C, "-m", "triple_sum", "--vae", C, *options)
    text = sdbench.ok("inspect", OUT, "--recipe")
    Path("plain.json").write_text(text)
    Path("notepad.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    for source in (OUT, "plain.json", "notepad.json"):
        sdbench.ok("run", source, "-o", AGAIN, "--force")
        assert same_bytes(OUT, AGAIN) and "warning" not in sdbench.said


def test_a_rescale_replays(sdbench):
    sdbench.rescale(save(A, loras.every_type()), "--current", "0.6")
    sdbench.ok("run", OUT, "-o", AGAIN)
    assert same_bytes(OUT, AGAIN)


def test_inputs_are_found_in_model_folders_even_when_renamed(sdbench, abc):
    sdbench.merge(A, B)
    os.makedirs("../store/deep")
    os.rename(B, "../store/deep/other.safetensors")
    sdbench.fails("run", OUT, "-o", AGAIN, saying=B)
    sdbench.ok("settings", "add-folder", "../store")
    save(B, abc[2])  # an impostor
    sdbench.ok("run", OUT, "-o", AGAIN)
    assert "b.safetensors was found as" in sdbench.said
    models.assert_same(models.load(AGAIN), models.load(OUT))


def test_a_changed_input_is_named(sdbench, abc):
    sdbench.merge(A, B)
    save(B, abc[2])
    sdbench.ok("run", OUT, "-o", AGAIN)
    assert "b.safetensors has changed" in sdbench.said


def test_a_recipe_cannot_run_a_command_or_choose_where_to_write(sdbench, abc):
    options = {"exec": "touch ran", "output": C, "force": True, "alpha": 0.25}
    sdbench.ok("run", write({"operation": "merge", "inputs": [A, "./" + B], "options": options}), "-o", OUT)
    assert not os.path.exists("ran") and 'cannot set "exec"' in sdbench.said
    models.assert_same(models.load(C), abc[2])
    assert_rounded(models.load(OUT), models.merged("weighted_sum", abc[:2], 0.25))


@pytest.mark.parametrize(
    "change, saying",
    [
        ({"version": 2}, "newer"),
        ({"operation": "teleport"}, "teleport"),
        ({"options": {"alpah": 1}}, "alpah"),
        ({"options": {"clip": "yes"}}, "true or false"),
        ({"inputs": [A, "gone.safetensors"]}, "gone.safetensors"),
    ],
)
def test_bad_recipes(sdbench, abc, change, saying):
    recipe = {"format": "sdbench-recipe", "version": 1, "operation": "merge", "inputs": [A, B]} | change
    sdbench.fails("run", write(recipe), "-o", OUT, saying=saying)


A1111 = {"type": "webui", "interp_method": "Add difference", "multiplier": 0.4, "save_as_half": False}
A1111 |= {"primary_model_hash": "1", "secondary_model_hash": "2", "tertiary_model_hash": "3"}
SUPERMERGER = {"type": "sd-webui-supermerger", "mode": "Weight sum", "mbw": True, "calcmode": "normal"}
SUPERMERGER |= {"base_alpha": ALPHA["BASE"], "weights_alpha": list(ALPHA.values())[1:], "model_a": "1", "model_b": "2"}


@pytest.mark.parametrize(
    "recipe, method, alpha", [(A1111, "add_difference", 0.4), (SUPERMERGER, "weighted_sum", ALPHA)]
)
def test_the_web_uis_recipes(sdbench, abc, recipe, method, alpha):
    names = {"1": {"name": A}, "2": {"name": "sd15\\" + B}, "3": {"name": "c"}}
    save("theirs.safetensors", abc[0], {"sd_merge_recipe": json.dumps(recipe), "sd_merge_models": json.dumps(names)})
    sdbench.ok("run", "theirs.safetensors", "-o", OUT)
    assert_rounded(models.load(OUT), models.merged(method, abc[: models.inputs_of(method)], alpha))


def test_a_change_to_one_small_tensor_is_noticed(sdbench):
    model = {f"w{i}": np.ones(100_000 if i % 2 else 8, np.float16) for i in range(9)}
    sdbench.merge(save(A, model), save(B, model))
    before = models.recipe(OUT)["inputs"][1]
    save(B, model | {"w2": 2 * model["w2"]})
    save(A, model | {"w2": 3 * model["w2"]})
    sdbench.ok("run", OUT, "-o", AGAIN)
    assert f"{B} has changed" in sdbench.said
    assert models.recipe(AGAIN)["inputs"][1]["fingerprint"] == before["fingerprint"]

    older = models.recipe(OUT)
    for described in older["inputs"]:
        del described["sample"]
    sdbench.ok("run", write(older), "-o", AGAIN, "--force")
    assert "warning" not in sdbench.said

"""Replaying recipes: this program's and handwritten ones."""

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
    assert list(json.loads(text)["options"])[-1] == "vae"  # as in released outputs, whose bytes a replay must give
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


def test_a_changed_input_is_refused(sdbench, abc):
    sdbench.merge(A, B)
    save(B, abc[2])
    sdbench.fails("run", OUT, "-o", AGAIN, saying="b.safetensors has changed.*--allow changed-input")
    sdbench.ok("run", OUT, "-o", AGAIN, "--allow", "changed-input")
    assert "b.safetensors has changed" in sdbench.said
    assert_rounded(models.load(AGAIN), models.merged("weighted_sum", abc[::2], 0.5))


def test_a_recipe_cannot_run_a_command_or_choose_where_to_write(sdbench, abc):
    options = {"exec": "touch ran", "output": C, "force": True, "allow": ["unknown-key"], "alpha": 0.25}
    command = "run", write({"operation": "merge", "inputs": [A, "./" + B], "options": options}), "-o", OUT
    sdbench.fails(*command, saying='cannot set "exec"')
    sdbench.ok(*command, "--allow", "unknown-key")
    assert not os.path.exists("ran") and 'cannot set "exec"' in sdbench.said
    models.assert_same(models.load(C), abc[2])
    assert_rounded(models.load(OUT), models.merged("weighted_sum", abc[:2], 0.25))


@pytest.mark.parametrize(
    "change, saying",
    [
        ({"version": 3}, "newer"),
        ({"operation": "teleport"}, "teleport"),
        ({"options": {"alpah": 1}}, "alpah"),
        ({"version": "3"}, "newer"),
        ({"alpha": 1}, '"alpha" is misspelt or misplaced'),
        ({"option": {"alpha": 1}}, '"option" is misspelt or misplaced'),
        ({"inputs": [A, {"name": B, "fingerprnt": "0"}]}, "fingerprnt"),
        ({"options": {"clip": "yes"}}, "true or false"),
        ({"inputs": [A, "gone.safetensors"]}, "gone.safetensors"),
    ],
)
def test_bad_recipes(sdbench, abc, change, saying):
    recipe = {"format": "sdbench-recipe", "version": 1, "operation": "merge", "inputs": [A, B]} | change
    sdbench.fails("run", write(recipe), "-o", OUT, saying=saying)


def test_a_change_to_one_small_tensor_is_noticed(sdbench):
    model = {f"w{i}": np.ones(100_000 if i % 2 else 8, np.float16) for i in range(9)}
    sdbench.merge(save(A, model), save(B, model))
    before = models.recipe(OUT)["inputs"][1]
    save(B, model | {"w2": 2 * model["w2"]})
    save(A, model | {"w2": 3 * model["w2"]})
    sdbench.ok("run", OUT, "-o", AGAIN, "--allow", "changed-input")
    assert f"{B} has changed" in sdbench.said
    assert models.recipe(AGAIN)["inputs"][1]["fingerprint"] == before["fingerprint"]

    older = models.recipe(OUT)
    for described in older["inputs"]:
        del described["sample"]
    sdbench.ok("run", write(older), "-o", AGAIN, "--force")
    assert "warning" not in sdbench.said


PRIVATE = "for-a-private-client"


@pytest.mark.parametrize("edit", [("--drop-meta", "note"), ("--drop-meta", "no*"), ("--set-meta", "note=public")])
@pytest.mark.parametrize("steps", [["run"], ["convert"], ["convert", "convert"], ["convert", "merge"]])
def test_removed_metadata_is_in_no_recipe(sdbench, abc, edit, steps):
    alpha = 0.1 + 0.2
    sdbench.merge(A, B, "--alpha", alpha, "--set-meta", f"note={PRIVATE}", "--set-meta", "title=mix")
    for step in steps[:-1]:
        sdbench.ok(step, OUT, "-o", OUT, "--force")
    sdbench.ok(steps[-1], OUT, *[B] * (steps[-1] == "merge"), *edit, "-o", AGAIN)
    written = models.metadata(AGAIN)
    assert PRIVATE.encode() not in Path(AGAIN).read_bytes() and written["title"] == "mix"
    if steps[-1] == "convert":
        earlier = json.loads(written["sdbench_earlier_recipe"])["options"]
        assert (earlier["alpha"]["M00"], earlier["set-meta"]) == (alpha, ["title=mix"])
    else:
        assert "sdbench_earlier_recipe" not in written
    sdbench.ok("run", AGAIN, "-o", "third.safetensors")
    assert same_bytes(AGAIN, "third.safetensors")


@pytest.mark.parametrize("edit", [("--drop-meta", "sdbench_recipe"), ("--set-meta", "sdbench_recipe=none")])
def test_a_removed_recipe_does_not_become_the_earlier_one(sdbench, abc, edit):
    sdbench.merge(A, B)
    sdbench.convert(OUT, *edit)
    assert B not in str(models.metadata(OUT))


def test_settings_are_private(sdbench):
    path = Path(os.environ["XDG_CONFIG_HOME"]) / "sdbench" / "settings.json"
    sdbench.ok("settings", "set", "exec", "upload --token abc", umask=0o022)
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o644)
    assert sdbench.json("settings")["defaults"] == {"exec": "upload --token abc"}
    assert path.stat().st_mode & 0o777 == 0o600

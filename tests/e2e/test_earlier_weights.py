"""Weights that were stored while a model was "unknown", or was taken for Flux, keep their meaning.

earlier-weights.json holds what the release before the newer families stored for the models below, less the
inputs' folders and fingerprints. What each name meant is worked out here, from the tensors' names.
"""

import json
import os
import re
from pathlib import Path

import layouts
import models
import numpy as np
import pytest
from conftest import wait_for
from models import OUT, A, B, save

X, MIX = "x.safetensors", "mix.safetensors"
EXAMPLES = Path(__file__).parent / "earlier-weights.json"
STORED = json.loads(EXAMPLES.read_text())


def look_alike(seed):
    """Flux's stacks with other layers in them, and more of them, as HunyuanVideo has."""
    layers = "img_attn_qkv", "img_attn_proj", "img_mlp.fc1", "txt_mod.linear"
    names = [f"double_blocks.{n}.{layer}" for n in range(20) for layer in layers]
    names += [f"single_blocks.{n}.{layer}" for n in range(40) for layer in ("linear1", "q_norm", "modulation.linear")]
    names += ["img_in.proj", "txt_in.refiner.blocks.0.fc1", "byt5_in.fc1", "final_layer.linear"]
    rng = np.random.default_rng(seed)
    return {f"{name}.weight": rng.standard_normal((4, 4), np.float32) for name in names}


def model(kind, seed):
    if kind == "look_alike":
        return look_alike(seed)
    family, _, naming = kind.partition("-")
    tensors = layouts.narrow(family, seed, depth=3)
    if naming == "diffusers":
        tensors = layouts.component(layouts.in_diffusers(family, tensors))
        return {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    return tensors if naming == "prefixed" else layouts.bare(tensors)


def lora_of(tensors):
    rng, result = np.random.default_rng(3), {}
    for name, tensor in tensors.items():
        if tensor.ndim == 2 and re.search(r"blocks\.\d+\..*\.weight", name):
            path = "diffusion_model." + name.removesuffix(".weight")
            result[f"{path}.lora_A.weight"] = rng.standard_normal((2, tensor.shape[1]), np.float32)
            result[f"{path}.lora_B.weight"] = rng.standard_normal((len(tensor), 2), np.float32)
    return result


def inputs(kind):
    a, b = model(kind, 1), model(kind, 2)
    save(A, a), save(B, b)
    if lora := lora_of(a):
        save(X, lora)
    return a, b, lora


def blocks_then(names, weights):
    """The block of each name, in the scheme that the weights are for."""
    if "CLIP" in weights:

        def flux(name):
            for stem, stack, last in ("D", "double_blocks", 18), ("S", "single_blocks", 37):
                if found := re.search(rf"(?:^|model\.){stack}\.(\d+)\.", name):
                    return f"{stem}{min(int(found[1]), last):02}"
            return "OUT" if "final_layer." in name else "IN"

        return {name: flux(name) for name in names}
    layers = {name: (found[1], int(found[2])) for name in names if (found := re.match(r"(.*?\.)(\d+)\.", name))}
    order = sorted(set(layers.values()))
    return {name: f"L{order.index(layers[name]):02}" if name in layers else "BASE" for name in names}


def assert_merged(got, a, b, weights):
    assert got.keys() == a.keys()
    for name, block in blocks_then(a, weights).items():
        np.testing.assert_allclose(got[name], a[name] + weights[block] * (b[name] - a[name]), atol=1e-5, err_msg=name)


def changes(lora):
    ups = [name for name in lora if "lora_B" in name]
    return {name: lora[name] @ lora[name.replace("lora_B", "lora_A")] for name in ups}


def assert_rescaled(got, lora, weights):
    before, after = changes(lora), changes(got)
    for name, block in blocks_then(before, weights).items():
        np.testing.assert_allclose(after[name], weights[block] * before[name], atol=1e-5, err_msg=name)


def assert_baked(got, a, lora, weights):
    deltas = {name.split(".", 1)[1].replace(".lora_B", ""): delta for name, delta in changes(lora).items()}
    for name, block in blocks_then(a, weights).items():
        np.testing.assert_allclose(got[name], a[name] + weights[block] * deltas.get(name, 0), atol=1e-5, err_msg=name)


def weights_of(name):
    options = STORED["recipes"][name]["options"]
    weights = options["alpha"] if name.startswith("merge") else options["blocks"]
    return weights[0] if isinstance(weights, list) else weights


def check(name, got, a, b, lora, weights):
    operation = name.split()[0]
    if operation == "merge":
        assert_merged(got, a, b, weights)
    elif operation == "rescale":
        assert_rescaled(got, lora, weights)
    else:
        assert_baked(got, a, lora, weights)


def store(folder, name, content):
    path = Path(os.environ[f"XDG_{folder}_HOME"], "sdbench", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content).replace("/models", os.getcwd()))


def written(path):
    wait_for(Path(path).exists)
    return models.load(path)


@pytest.mark.parametrize("name", STORED["recipes"])
def test_recipes_and_lists(sdbench, name):
    operation, kind = name.split()
    tensors, weights = inputs(kind), weights_of(name)
    Path("recipe.json").write_text(json.dumps(STORED["recipes"][name]))
    sdbench.ok("run", "recipe.json", "-o", OUT, "--no-sync")
    check(name, models.load(OUT), *tensors, weights)
    sdbench.ok("run", OUT, "-o", "again.safetensors", "--no-sync")
    check(name, models.load("again.safetensors"), *tensors, weights)
    command = {"merge": ["merge", A, B, "--alpha"], "rescale": ["lora", "rescale", X, "--blocks"]}
    sdbench.ok(*command.get(operation, ["lora", "apply", A, X, "--blocks"]), models.as_text(weights), "-o", MIX)
    check(name, models.load(MIX), *tensors, weights)


def test_presets_rules_and_sweeps(sdbench):
    a, b, _ = inputs("wan")
    store("CONFIG", "presets.json", STORED["presets"])
    ramp = sdbench.json("presets", "show", "layers")["weights"]
    assert_merged(sdbench.merge(A, B, "--alpha", "layers,L01=0.9"), a, b, ramp | {"L01": 0.9})
    flat = dict.fromkeys(ramp, 0.5)
    assert_merged(sdbench.merge(A, B, "--alpha", "0.5,BASE=0"), a, b, flat | {"BASE": 0})
    assert_merged(sdbench.merge(A, B, "--rule", "L02-L03::1"), a, b, flat | {"L02": 1, "L03": 1})
    sdbench.ok("merge", A, B, "--sweep", "L04=0,1", "-o", "swept{}.safetensors", "--no-sync")
    assert_merged(models.load("swept1.safetensors"), a, b, flat | {"L04": 1})
    assert [block["name"] for block in sdbench.json("compare", A, B, "--alpha", "layers")["blocks"]] == list(ramp)


def test_a_later_step_numbers_the_layers_as_the_first_file_names_them(sdbench):
    a, b, _ = inputs("z_image-diffusers")
    weights = weights_of("merge z_image-diffusers")
    sdbench.ok("merge", A, B, "--alpha", 0, "-o", "first.json")
    assert_merged(sdbench.merge("first.json", B, "--alpha", models.as_text(weights)), a, b, weights)


def test_a_mix_and_a_lora_merge(sdbench):
    a, b, lora = inputs("krea2")
    weights = weights_of("rescale krea2")
    assert_rescaled(sdbench.lora("merge", X, "--blocks", models.as_text(weights)), lora, weights)
    names = sorted({*blocks_then(a, {}).values()})
    sdbench.ok("mix", A, B, "--weight", 1, "--weight", "1,L03=3", "-o", MIX)
    assert_merged(models.load(MIX), a, b, dict.fromkeys(names, 0.5) | {"L03": 0.75})


def test_one_job_has_one_kind_of_names(sdbench):
    inputs("wan")
    sdbench.refuses(A, B, "--alpha", "0,L01=1", "--rule", "BLK01::1", saying='"BLK01"; the numbered layers have BASE')
    sdbench.refuses(A, B, "--alpha", "GRAD_V,BASE=1", saying='"BASE"; Wan models have REST')
    sdbench.refuses(A, B, "--alpha", "0,D01=1", saying='"D01"; Wan models have REST')


def test_the_earlier_reading_of_a_length_wins(sdbench, window):
    """With one layer of each embedding, there are as many numbered layers as blocks."""
    a, b = ({k: v for k, v in model("wan", seed).items() if not re.match(r"t\w+\.[12]", k)} for seed in (1, 2))
    save(A, a), save(B, b)
    own = list(sdbench.plan(A, B)["alpha"])
    weights = {name: n / 8 for n, name in enumerate(["BASE", "L00", "L01", "L02", "L03", "L04"])}
    assert len(own) == len(weights)
    assert_merged(sdbench.merge(A, B, "--alpha", models.as_text(weights)), a, b, weights)
    window.open(A, B)
    window.press("g", "Enter", "r")
    written(MIX)
    ramp = dict(zip(own, [0.5, 0, 0.25, 0.5, 0.75, 1], strict=True))
    assert models.recipe(MIX)["options"]["alpha"] == ramp
    fitted = re.search(r"(?m)^alpha +(.*)", sdbench.ok("fit", MIX, A, B))[1]
    assert sdbench.plan(A, B, "--alpha", fitted)["alpha"] | {"REST": 0.5} == ramp


def test_a_lora_that_was_mistaken_by_one_layer(sdbench):
    _, _, lora = inputs("wan")
    whole = dict.fromkeys(models.block_names("flux"), 0.5)
    got = sdbench.rescale(X, "--blocks", ",".join(f"{name}=0.5" for name in whole))
    assert_rescaled(got, lora, whole)
    uneven = ",".join(f"{name}={weight}" for name, weight in (whole | {"OUT": 1}).items())
    sdbench.fails("lora", "rescale", X, "--blocks", uneven, "-o", MIX, saying='no block is named "CLIP"')


def test_a_session_keeps_sliders_that_the_blocks_cannot_hold(window):
    a, b, _ = inputs("wan")
    lora = lora_of(model("krea2", 1))
    save(X, lora)
    session = STORED["session"]
    store("STATE", "session.json", session)
    window.open()
    window.press("2")
    window.expect("L07", "the numbered layers; press B", r"L01 .* 0\.\d\d +1\d\d%")
    window.press("r", "3")
    assert_merged(written(MIX), a, b, session["merge"]["steps"][0]["curves"][0]["weights"])
    window.expect("L04", "the numbered layers; press B", r"L01 .* 0\.\d\d +\d")
    window.press("r")
    assert_rescaled(written("x-rescaled.safetensors"), lora, session["lora"]["curves"][0]["weights"])
    window.press("B")
    window.expect("BLK02", "several weights in TXT")
    window.press("u")
    window.expect("L04", "the numbered layers; press B")


def test_a_session_moves_to_the_familys_blocks_if_that_changes_nothing(window):
    a, b, _ = inputs("wan")
    session = json.loads(json.dumps(STORED["session"]))
    curve = session["merge"]["steps"][0]["curves"][0]
    curve["weights"] = dict.fromkeys(curve["weights"], 0.25) | {"L01": 0.75}
    store("STATE", "session.json", session)
    window.open(A, B)
    window.expect(r"BLK01 +\S+ +0\.75", r"OUT +\S+ +0\.25", without="numbered")
    window.press("r")
    assert_merged(written(MIX), a, b, curve["weights"])


@pytest.mark.parametrize("name", ["merge flux2", "merge look_alike", "apply wan", "rescale krea2"])
def test_a_recipe_opens_in_the_workbench(window, name):
    tensors = inputs(name.split()[1])
    Path("recipe.json").write_text(json.dumps(STORED["recipes"][name]))
    window.open("recipe.json")
    window.expect("opened the recipe")
    window.press("r")
    check(name, written("x-rescaled.safetensors" if "rescale" in name else MIX), *tensors, weights_of(name))


def test_the_picker_offers_earlier_presets(sdbench, window):
    a, b, _ = inputs("wan")
    store("CONFIG", "presets.json", STORED["presets"])
    window.open(A, B)
    window.press("p")
    window.expect("layers", "GRAD_V", without="flux ramp")
    window.press("Enter", "r")
    window.expect("α layers", "the numbered layers; press B")
    assert_merged(written(MIX), a, b, sdbench.json("presets", "show", "layers")["weights"])
    window.press("u")
    window.expect(r"BLK01 +\S+ +0\.50", without="numbered")
    window.press("C-r", "p", "GRAD_A", "Enter")
    window.expect("α GRAD_A", r"BLK01 +\S+ +1\.00", without="numbered")

"""Each newer family's LoRAs, as every trainer names them: baked, converted, joined and extracted."""

import re

import layouts
import numpy as np
import pytest
from layouts import DENOISER, NEWER_FAMILIES
from models import OUT, save
from stacks import MODEL, X, Y, assert_near, dora_change, noise

KOHYA, PEFT = (".lora_up.weight", ".lora_down.weight"), (".lora_B.weight", ".lora_A.weight")
DIFFSYNTH = (".lora_B.default.weight", ".lora_A.default.weight")
every_family = pytest.mark.parametrize("family", NEWER_FAMILIES)


def flat(path):
    return path.replace(".", "_")


# For each trainer: whether it has diffusers' paths, the name of a module, and its suffixes.
TRAINERS = {
    "kohya": (False, lambda path: "lora_unet_" + flat(path), KOHYA),
    "Wan Fun": (False, lambda path: "lora_unet__" + flat(path), KOHYA),
    "ComfyUI": (False, lambda path: "diffusion_model." + path, PEFT),
    "OneTrainer": (False, lambda path: path, PEFT),
    "native under diffusers' prefix": (False, lambda path: "transformer." + path, PEFT),
    "diffusers": (True, lambda name: name, PEFT),
    "ai-toolkit": (True, lambda name: "diffusion_model." + name.removeprefix("transformer."), PEFT),
    "DiffSynth": (True, lambda name: name.removeprefix("transformer."), DIFFSYNTH),
    "older OneTrainer": (True, lambda name: "lora_transformer_" + flat(name.removeprefix("transformer.")), KOHYA),
}


def denoiser(table, shrink=128):
    return {key: tensor for key, tensor in layouts.narrow(table, 0, 1, shrink).items() if key.startswith(DENOISER)}


def factors_for(table, model, seed=0):
    """An up and a down for every linear layer that diffusers has too."""
    keys = [key for key, _, aliases in layouts.layout(table) if key in model and aliases and key.endswith(".weight")]
    return {
        key: (noise([seed, i], len(model[key]), 2), noise([seed, i, 1], 2, model[key].shape[1]))
        for i, key in enumerate(keys)
        if model[key].ndim == 2 and not re.search(r"\.embed\.|t_embedding", key)
    }


def with_change(model, factors, strength=1):
    return model | {key: model[key] + strength * up.astype(float) @ down for key, (up, down) in factors.items()}


def modules_of(table, factors, trainer):
    diffusers, spell, _ = TRAINERS[trainer]
    if not diffusers:
        return {spell(key[len(DENOISER) : -len(".weight")]): pair for key, pair in factors.items()}
    ups = layouts.in_diffusers(table, {key: up for key, (up, _) in factors.items()})
    owners = {alias: key for key, _, aliases in layouts.layout(table) for alias in aliases}
    return {spell(alias.removesuffix(".weight")): (up, factors[owners[alias]][1]) for alias, up in ups.items()}


def tensors_of(modules, suffixes=PEFT):
    return {
        name + suffix: np.ascontiguousarray(factor)
        for name, pair in modules.items()
        for suffix, factor in zip(suffixes, pair, strict=True)
    }


def lora_of(table, factors, trainer):
    return tensors_of(modules_of(table, factors, trainer), TRAINERS[trainer][2])


def products(tensors):
    """Each module's change, with its alpha."""
    result = {}
    for key, down in tensors.items():
        if found := re.fullmatch(r"(.*)\.lora_(down|A)((?:\.default)?\.weight)", key):
            up = tensors[f"{found[1]}.lora_{'B' if found[2] == 'A' else 'up'}{found[3]}"].astype(float)
            result[found[1]] = float(tensors.get(found[1] + ".alpha", len(down))) / len(down) * up @ down
    return result


def pair(rows, columns, seed=0):
    return noise([seed, 0], rows, 2), noise([seed, 1], 2, columns)


@every_family
def test_every_trainers_lora_bakes(sdbench, family):
    """All at once, each with its own factors, so that any of them in a wrong place shows."""
    wanted = model = denoiser(family)
    paths = []
    for seed, trainer in enumerate(TRAINERS):
        factors = factors_for(family, model, seed)
        paths.append(save(f"{seed}.safetensors", lora_of(family, factors, trainer)))
        wanted = with_change(wanted, factors)
    assert_near(sdbench.lora("apply", save(MODEL, layouts.bare(model)), *paths), layouts.bare(wanted), 1e-5)


@every_family
def test_a_lora_bakes_into_diffusers_form(sdbench, family):
    model = denoiser(family)
    factors = factors_for(family, model)
    layouts.save_pipeline("pipeline", layouts.in_diffusers(family, model))
    written = sdbench.lora("apply", "pipeline", save(X, lora_of(family, factors, "kohya")))
    got = {name.removeprefix(layouts.DENOISER): tensor for name, tensor in written.items()}
    wanted, changed = layouts.bare(with_change(model, factors)), layouts.bare(factors)
    assert_near({key: got[key] for key in changed}, {key: wanted[key] for key in changed}, 1e-5)


@every_family
@pytest.mark.parametrize(
    "source, naming, like",
    [("kohya", "diffusers", "diffusers"), ("diffusers", "kohya", "kohya"), ("DiffSynth", "comfy", "ComfyUI")],
)
def test_conversion(sdbench, family, source, naming, like):
    factors = factors_for(family, denoiser(family))
    got = sdbench.lora("convert", save(X, lora_of(family, factors, source)), "--naming", naming)
    assert sdbench.report["family"] == family
    assert_near(products(got), products(lora_of(family, factors, like)), 1e-5)


@every_family
@pytest.mark.parametrize("first, second", [("kohya", "diffusers"), ("ai-toolkit", "ComfyUI")])
def test_loras_of_two_namings_join_in_the_first(sdbench, family, first, second):
    model = denoiser(family)
    # diffusers' names for what it keeps in a folder of its own have no place under another prefix.
    model = {
        key: tensor for key, tensor in model.items() if first == "kohya" or not re.search("adapter|connector", key)
    }
    one, two = factors_for(family, model, 1), factors_for(family, model, 2)
    got = sdbench.lora("merge", save(X, lora_of(family, one, first)), save(Y, lora_of(family, two, second)))
    parts = [products(lora_of(family, factors, first)) for factors in (one, two)]
    assert_near(products(got), {name: change + parts[1][name] for name, change in parts[0].items()}, 1e-5)


@every_family
def test_extraction_from_two_spellings(sdbench, family):
    model = denoiser(family)
    factors = {key: both for key, both in factors_for(family, model).items() if re.search(r"(blocks|layers)\.0\.", key)}
    factors = {key: both for key, both in factors.items() if "distilled_guidance" not in key}
    layouts.save_pipeline("base", layouts.in_diffusers(family, model))
    tuned = {key: np.float32(tensor) for key, tensor in layouts.bare(with_change(model, factors)).items()}
    got = sdbench.lora("extract", save(MODEL, tuned), "base", "--rank", 2)
    assert_near(products(got), products(lora_of(family, factors, "kohya")), 1e-4)
    assert sdbench.json("inspect", OUT)["possible_families"] == [family]


def dora_in(model, key, rows, name, change):
    """A magnitude for some rows of a weight, and the model with that DoRA."""
    weight = model[key].astype(float)
    part = weight[rows, : change.shape[1]]
    magnitude = 2 + abs(noise(7, len(part), 1))
    weight[rows, : change.shape[1]] += dora_change(part, change, magnitude)
    return {name + ".dora_scale": magnitude}, model | {key: weight}


def check_with_base(sdbench, model, wanted):
    """The LoRA in X at half its strength, by each way that there is to it."""
    half = {key: (tensor + wanted[key]) / 2 for key, tensor in model.items()}
    assert_near(sdbench.lora("apply", save(MODEL, model), X, "--strength", 0.5), half, 1e-5)
    for job in ("rescale --current 0.5", "merge --strength 0.25 " + X + " --strength 0.25"):
        sdbench.lora(*job.split(), X, "--base", MODEL, out=Y)
        assert_near(sdbench.lora("apply", MODEL, Y), half, 1e-5)


QKV = "blocks.0.attn.qkv_proj"


def by_head(rows, size):
    return rows.reshape(3, -1, size, rows.shape[1]).transpose(1, 0, 2, 3).reshape(rows.shape)


def test_rows_by_head(sdbench):
    up, down = pair(3 * 2 * 128, 5)
    save(X, tensors_of({QKV: (by_head(up, 128), down)}, DIFFSYNTH))
    change = up.astype(float) @ down
    assert sdbench.json("inspect", X)["modules"][0]["target_layout"] == "interleaved"
    assert_near(products(sdbench.lora("convert", X, "--naming", "comfy", out=Y)), {"diffusion_model." + QKV: change})
    split = {
        f"transformer.transformer_blocks.0.attn.to_{x}": rows
        for x, rows in zip("qkv", np.split(change, 3), strict=True)
    }
    assert_near(products(sdbench.lora("convert", X, "--naming", "diffusers")), split)
    assert_near(products(sdbench.lora("merge", X, Y)), {"diffusion_model." + QKV: 2 * change})
    for job in ("resize --keep fro:1", "rescale", "merge"):
        got = sdbench.lora(*job.split(), X)
        assert QKV + DIFFSYNTH[0] in got
        assert_near(products(got), {QKV: by_head(change, 128)}, 1e-5)


def test_a_model_tells_the_size_of_a_head(sdbench):
    model, key = denoiser("minimax_h3", 32), f"{DENOISER}{QKV}.weight"
    up, down = pair(*model[key].shape)
    lora, change = tensors_of({QKV: (by_head(up, 4), down)}, DIFFSYNTH), up.astype(float) @ down
    assert_near(sdbench.lora("apply", save(MODEL, model), save(X, lora)), model | {key: model[key] + change})
    sdbench.fails("lora", "convert", X, "-o", Y, saying="heads of 128; --base")
    assert_near(products(sdbench.lora("convert", X, "--base", MODEL)), {"lora_unet_" + flat(QKV): change})
    magnitude, wanted = dora_in(model, key, slice(None), QKV, change)
    save(X, lora | {name: by_head(tensor, 4) for name, tensor in magnitude.items()})
    check_with_base(sdbench, model, wanted)


def test_a_full_models_modulation_does_not_fit_a_pruned_one(sdbench):
    model = denoiser("minimax_h3")
    factors = {key: both for key, both in factors_for("minimax_h3", model).items() if DENOISER + "blocks." in key}
    adaln = DENOISER + "blocks.0.adaln_proj.linear.weight"
    pruned = {key: tensor for key, tensor in model.items() if "time_embedder" not in key}
    pruned |= {adaln: model[adaln][:, :8].copy(), DENOISER + "adaln_t_table": noise(0, 1025, 8)}
    save(MODEL, pruned), save(X, lora_of("minimax_h3", factors, "ComfyUI"))
    sdbench.fails(
        "lora", "apply", MODEL, X, "-o", OUT, saying=r"adaln_proj.linear is \d+x21, but .*x8.*--allow partial"
    )
    del factors[adaln]
    assert_near(sdbench.lora("apply", MODEL, X, "--allow", "partial"), with_change(pruned, factors))


def test_a_fused_module_on_separate_layers(sdbench):
    model, name = denoiser("flux3"), "diffusion_model.single_blocks.0.qkv"
    keys = [f"{DENOISER}single_blocks.0.{x}_proj.weight" for x in "qkv"]
    fused = {"": np.concatenate([model[key] for key in keys])}
    up, down = pair(*fused[""].shape)
    lora, change = tensors_of({name: (up, down)}), up.astype(float) @ down
    wanted = model | dict(zip(keys, np.split(fused[""] + change, 3), strict=True))
    assert_near(sdbench.lora("apply", save(MODEL, model), save(X, lora)), wanted)
    assert sdbench.json("inspect", X)["modules"][0]["targets"] == keys
    parts = {f"lora_unet_single_blocks_0_{x}_proj": rows for x, rows in zip("qkv", np.split(change, 3), strict=True)}
    assert_near(products(sdbench.lora("convert", X)), parts)
    assert_near(products(sdbench.lora("resize", X, "--keep", "fro:1")), {name: change}, 1e-5)
    magnitude, fused = dora_in(fused, "", slice(None), name, change)
    save(X, lora | magnitude)
    check_with_base(sdbench, model, model | dict(zip(keys, np.split(fused[""], 3), strict=True)))


def test_a_wider_first_layer(sdbench):
    model, key, name = denoiser("flux2"), DENOISER + "img_in.weight", "diffusion_model.img_in"
    rows, others = len(model[key]), tensors_of({"diffusion_model.single_stream_modulation.lin": pair(144, 48)})
    model[key], (up, down) = noise(0, rows, 12), pair(rows, 4)
    lora, change = tensors_of({name: (up, down)}), up.astype(float) @ down
    padded = np.pad(change, ((0, 0), (0, 8)))
    assert_near(sdbench.lora("apply", save(MODEL, model), save(X, lora)), model | {key: model[key] + padded})

    wide = pair(rows, 12, 1)
    save(Y, tensors_of({name: wide}) | others)
    for inputs in ((X, Y), (Y, X)):
        assert_near({0: products(sdbench.lora("merge", *inputs))[name]}, {0: padded + wide[0] @ wide[1]}, 1e-5)
    save("plain.safetensors", model | {key: noise(0, rows, 4)})
    sdbench.fails("lora", "apply", "plain.safetensors", Y, "-o", "z.safetensors", saying="variant with more inputs")

    magnitude, wanted = dora_in(model, key, slice(None), name, change)
    save(X, lora | magnitude)
    check_with_base(sdbench, model, wanted)


def test_only_a_first_layer_may_be_wider(sdbench):
    model = denoiser("flux2")
    rows, columns = model[DENOISER + "txt_in.weight"].shape
    save(MODEL, model), save(X, tensors_of({"diffusion_model.txt_in": pair(rows, columns // 2)}))
    sdbench.fails("lora", "apply", MODEL, X, "-o", OUT, saying="no match")


def test_wans_differences(sdbench):
    """As in the LoRAs that distil it: of norms, biases, tables and the first convolution, here on image-to-video."""
    model, lora, wanted = denoiser("wan21_i2v"), {}, {}
    for seed, (suffix, name) in enumerate(
        {
            "blocks.0.norm3.diff": "blocks.0.norm3.weight",
            "blocks.0.norm3.diff_b": "blocks.0.norm3.bias",
            "blocks.0.self_attn.q.diff_b": "blocks.0.self_attn.q.bias",
            "blocks.0.diff_m": "blocks.0.modulation",
            "head.modulation.diff": "head.modulation",
            "patch_embedding.diff": "patch_embedding.weight",
        }.items()
    ):
        weight = wanted[DENOISER + name] = model[DENOISER + name].astype(float)
        part = weight[:, :16] if "patch" in name else weight
        lora["diffusion_model." + suffix] = noise(seed, *part.shape)
        part += lora["diffusion_model." + suffix]
    assert_near(sdbench.lora("apply", save(MODEL, model), save(X, lora)), model | wanted)
    sdbench.lora("convert", X, "--naming", "kohya", out=Y)
    assert_near(sdbench.lora("apply", MODEL, Y), model | wanted)
    first = save("first.safetensors", tensors_of({"lora_unet_blocks_0_ffn_0": [0 * f for f in pair(108, 40)]}, KOHYA))
    assert sdbench.lora("merge", first, X, out=Y)["lora_unet_blocks_0_modulation.diff"].shape == (1, 6, 40)
    assert_near(sdbench.lora("apply", MODEL, Y), model | wanted, 1e-5)


def test_an_image_to_video_lora_on_text_to_video(sdbench):
    model, factors = denoiser("wan"), factors_for("wan21_i2v", denoiser("wan21_i2v"))
    got = sdbench.lora("apply", save(MODEL, model), save(X, lora_of("wan21_i2v", factors, "diffusers")))
    assert_near(got, with_change(model, {key: both for key, both in factors.items() if key in model}), 1e-5)
    assert any("add_k_proj" in name for name in sdbench.report["loras"][0]["unmatched"])


@pytest.mark.parametrize(
    "family, encoder", [("anima", "qwen3_06b"), ("z_image", "qwen3_4b"), ("flux2", "qwen3_4b"), ("flux2", "qwen3_8b")]
)
@pytest.mark.parametrize("name", ["lora_te_layers_0_mlp_up_proj", "text_encoder.model.layers.0.mlp.up_proj"])
def test_a_text_encoder(sdbench, family, encoder, name):
    key = f"text_encoders.{encoder}.transformer.model.layers.0.mlp.up_proj.weight"
    model = denoiser(family) | {key: noise(0, 6, 4)}
    factors = factors_for(family, model)
    lora = lora_of(family, factors, "kohya") | tensors_of({name: pair(6, 4)}, KOHYA)
    got = sdbench.lora("apply", save(MODEL, model), save(X, lora), "--text-strength", 0.5)
    assert_near(got, with_change(with_change(model, factors), {key: pair(6, 4)}, 0.5), 1e-5)


ATTENTION = "transformer.transformer_blocks.0.attn.to_q"


def test_the_model_settles_the_family(sdbench):
    for family, path in [("flux2", "double_blocks.0.img_attn.qkv"), ("krea2", "blocks.0.attn.wq"), ("minimax_h3", QKV)]:
        model, key = denoiser(family), f"{DENOISER}{path}.weight"
        rows = len(model[key]) // (3 if "qkv" in path else 1)
        up, down = pair(rows, model[key].shape[1])
        save(X, tensors_of({ATTENTION: (up, down)}), {"ss_base_model_version": "flux1"})
        wanted = model | {key: model[key] + np.pad(up @ down, ((0, len(model[key]) - rows), (0, 0)))}
        assert_near(sdbench.lora("apply", save(MODEL, model), X), wanted)
        assert list(products(sdbench.lora("convert", X, "--base", MODEL))) == ["lora_unet_" + flat(path)]
    sdbench.fails("lora", "apply", MODEL, X, "--family", "flux", "-o", Y, saying="the families differ")


def test_the_family_is_asked_for_only_if_the_result_depends_on_it(sdbench):
    lora = tensors_of({ATTENTION: pair(4, 4)})
    assert {"sd3", "flux", "qwen_image", "krea2"} < set(sdbench.json("inspect", save(X, lora))["possible_families"])
    assert re.search("also fit .*Qwen-Image", sdbench.ok("inspect", X))
    for job in ("convert --naming diffusers", "resize --rank 2", "rescale", "rescale --blocks 0,D00=1", "merge"):
        assert_near(products(sdbench.lora(*job.split(), X)), products(lora))
    assert_near(products(sdbench.lora("merge", X, X)), {ATTENTION: 2 * products(lora)[ATTENTION]})
    sdbench.fails("lora", "convert", X, "-o", Y, saying="could be for sd3, flux, .*--family.*--base")
    sdbench.fails("lora", "convert", X, "--family", "wan", "-o", Y, saying="no module .* of Wan")
    sdbench.fails("lora", "convert", X, "--family", "nope", "-o", Y, saying="no family is called", status=2)
    assert list(products(sdbench.lora("convert", X, "--family", "krea2"))) == ["lora_unet_blocks_0_attn_wq"]
    sdbench.lora("convert", X, "--family", "krea2", "--naming", "diffusers")
    assert sdbench.json("inspect", OUT)["possible_families"] == ["krea2"]


def test_a_layer_that_every_unet_has_needs_no_family(sdbench):
    path = "mid_block.attentions.0.transformer_blocks.0.attn1.to_q"
    save(X, tensors_of({f"unet.{path}": pair(4, 4)}))
    assert sdbench.json("inspect", X)["possible_families"] == ["sd1", "sd2", "sdxl"]
    got = products(sdbench.lora("convert", X, "--naming", "kohya"))
    assert_near(got, {"lora_unet_" + path.replace(".", "_"): np.dot(*pair(4, 4))})


def test_weights_that_differ_by_family_ask_for_it(sdbench):
    save(X, tensors_of({ATTENTION: pair(4, 4), "transformer.proj_out": pair(4, 4)}))
    rule = "--rule", ":final_layer:0.5"
    sdbench.fails("lora", "rescale", X, *rule, "-o", Y, saying="could be for")
    got = products(sdbench.lora("rescale", X, *rule, "--family", "flux"))
    assert_near({0: got["transformer.proj_out"]}, {0: np.dot(*pair(4, 4)) / 2})


@pytest.mark.parametrize(
    "layers, metadata, families",
    [
        ({ATTENTION: (6144, 6144)}, None, ["flux2", "krea2"]),
        ({ATTENTION: (6144, 6144)}, {"ss_base_model_version": "krea2"}, ["krea2"]),
        ({ATTENTION: (7168, 5376)}, {"ss_base_model_version": "flux1"}, ["minimax_h3"]),
        ({ATTENTION.replace("0", "59"): (3072, 3072)}, None, ["qwen_image"]),
        ({"lora_unet_single_blocks_0_linear1": (63, 9)}, None, ["flux", "chroma"]),
        ({"lora_unet_single_blocks_0_linear1": (81, 9)}, None, ["flux2"]),
        ({"lora_unet_single_blocks_0_modulation_lin": (27, 9)}, None, ["flux"]),
        ({"transformer.transformer_blocks.0.attn1.to_q": (2048, 2048)}, None, ["anima"]),
    ],
)
def test_shapes_and_metadata_narrow_the_families(sdbench, layers, metadata, families):
    lora = tensors_of({name: pair(*shape) for name, shape in layers.items()})
    assert sdbench.json("inspect", save(X, lora, metadata))["possible_families"] == families


def test_a_flux_lora_on_its_relatives(sdbench):
    chroma = denoiser("chroma")
    factors = {key: both for key, both in factors_for("chroma", chroma).items() if "_blocks." in key}
    lora = lora_of("chroma", factors, "kohya")
    save(MODEL, chroma), save(X, lora, {"ss_base_model_version": "flux1"})
    assert_near(sdbench.lora("apply", MODEL, X), with_change(chroma, factors))
    save(Y, lora | tensors_of({"lora_unet_single_blocks_0_modulation_lin": pair(72, 24)}, KOHYA))
    sdbench.fails("lora", "apply", MODEL, Y, "-o", "z.safetensors", saying="modulation_lin matches no layer")
    assert_near(sdbench.lora("apply", MODEL, Y, "--allow", "partial"), with_change(chroma, factors))
    sdbench.fails("lora", "apply", save(MODEL, denoiser("flux2")), X, "-o", "z.safetensors", saying="families differ")


def test_a_lora_for_a_shallower_model(sdbench):
    """Anima's larger versions have their new layers between the old ones."""
    keys = [f"{DENOISER}blocks.{i}.mlp.layer1.weight" for i in range(40)]
    model = denoiser("anima") | {key: noise(0, 64, 16) for key in keys}
    factors = {key: pair(64, 16) for key in keys[:28]}
    save(MODEL, model), save(X, lora_of("anima", factors, "kohya"))
    sdbench.fails("lora", "apply", MODEL, X, "-o", OUT, saying="ends at BLK27.*--allow mismatch")
    assert_near(sdbench.lora("apply", MODEL, X, "--allow", "mismatch"), with_change(model, factors))
    for some in (keys, keys[1:28], keys[:27]):
        factors = {key: pair(64, 16) for key in some}
        got = sdbench.lora("apply", MODEL, save(X, lora_of("anima", factors, "kohya")))
        assert_near(got, with_change(model, factors))


@pytest.mark.parametrize("family, folder", [("anima", "text_conditioner"), ("ltx2", "connectors")])
def test_each_component_has_its_alpha(sdbench, family, folder):
    lora = lora_of(family, factors_for(family, denoiser(family)), "diffusers")
    report = sdbench.json("inspect", save(X, lora))
    assert (report["naming"], report["warnings"]) == ("diffusers", [])
    save(X, lora, {"lora_adapter_metadata": f'{{"transformer.lora_alpha": 4, "{folder}.lora_alpha": 1}}'})
    scales = {(module["name"].split(".")[0], module["scale"]) for module in sdbench.json("inspect", X)["modules"]}
    assert scales == {("transformer", 2), (folder, 0.5)}

"""A LoRA means to sdbench what it means to its trainer, and an output means that to the loader of its names."""

import json
from pathlib import Path

import loras
import models
import numpy as np
import pytest
import stacks
from loras import MIDDLE
from models import OUT, UNET, save
from stacks import MODEL, X, Y, assert_near, baked, noise, plain

NAME = "lora_te_text_model_encoder_layers_0_mlp_fc1"
KEY, LAYER = stacks.target_of(NAME), "text_model.encoder.layers.0.mlp.fc1"
PEFT, XLABS = (".lora_B.weight", ".lora_A.weight"), (".up.weight", ".down.weight")
BASE = stacks.model_for(loras.module(NAME) | loras.module(NAME.replace("fc1", "fc2")))


def effect(sdbench, path):
    return sdbench.lora("apply", MODEL, path, out="baked.safetensors")


@pytest.mark.parametrize("key", ["alpha", "lora_alpha", "network_alpha"])
def test_alpha_in_the_header(sdbench, key):
    lora, change = plain("text_encoder." + LAYER, 12, 20, 4, suffixes=PEFT)
    save(MODEL, BASE), save(X, lora, {key: "2.0"})
    assert_near(effect(sdbench, X), baked(BASE, {NAME: change}, 2 / 4))
    for job, factor in [
        ("rescale --current 3 --replace-meta", 3),
        ("rescale --current 3 --scale-target alpha --drop-meta *", 3),
        ("convert --naming diffusers", 1),
        ("merge --strength -1", -1),
    ]:
        sdbench.lora(*job.split(), X)
        assert_near(effect(sdbench, OUT), baked(BASE, {NAME: change}, factor * 2 / 4))


def test_which_alpha_counts(sdbench):
    def scale(tensors, **metadata):
        return sdbench.json("inspect", save(X, tensors, metadata))["modules"][0]["scale"]

    bare = loras.module(NAME, alpha=None)
    assert scale(loras.module(NAME), alpha="nonsense") == scale(loras.module(NAME), alpha="9") == 0.5
    assert scale(bare, alpha="None") == scale(loras.module(NAME, "whole lokr", alpha=None), alpha="9") == 1
    assert scale(bare, alpha="9", lora_adapter_metadata='{"lora_alpha": 6}') == 2
    for metadata in ({"alpha": "high"}, {"alpha": "1", "lora_alpha": "2"}):
        sdbench.fails("lora", "apply", save(MODEL, BASE), save(X, bare, metadata), "-o", OUT, saying="alpha is unknown")


@pytest.mark.parametrize("naming", ["kohya", "comfy"])
@pytest.mark.parametrize("pattern, scale", [({}, 2), ({"fc2": 1, "mlp.fc1": 4}, 4)])
def test_pefts_whole_lokr_keeps_its_scale(sdbench, naming, pattern, scale):
    first, second, name = noise(0, 3, 4), noise(1, 4, 5), "base_model.model." + LAYER
    path = save("adapter_model.safetensors", {f"{name}.lokr_w1.default": first, f"{name}.lokr_w2.default": second})
    Path("adapter_config.json").write_text(json.dumps({"r": 8, "alpha": 16, "rank_pattern": pattern}))
    one, two = sorted(sdbench.lora("convert", path, "--naming", naming, "--family", "sd1").items())
    assert one[0].endswith(".lokr_w1") and two[0].endswith(".lokr_w2")
    assert np.allclose(np.kron(one[1], two[1]), scale * np.kron(first, second))


@pytest.mark.parametrize("kind", ["linear", "loha", "whole lokr", "full"])
@pytest.mark.parametrize("extra", ["scalar", "scale"])
def test_comfyui_gets_no_scalar_or_scale(sdbench, kind, extra):
    lora = loras.module(NAME, kind) | {f"{NAME}.{extra}": np.float32(-0.3)}
    got = sdbench.lora("convert", save(X, lora), "--naming", "comfy", "--family", "sd1")
    assert not any(key.endswith(extra) for key in got)
    save(MODEL, model := stacks.model_for(lora))
    assert_near(effect(sdbench, OUT), baked(model, loras.deltas(lora)))


@pytest.mark.parametrize("naming", ["comfy", "diffusers"])
def test_ia3_becomes_factors_for_loaders_without_it(sdbench, naming):
    vector = noise(0, 12)
    save(MODEL, BASE), save(X, {NAME + ".weight": vector, NAME + ".on_input": np.array(0)})
    sdbench.fails("lora", "convert", X, "--naming", naming, "--family", "sd1", "-o", OUT, saying="IA3.*--base")
    assert not any("on_input" in key for key in sdbench.lora("convert", X, "--naming", naming, "--base", MODEL))
    assert_near(effect(sdbench, OUT), baked(BASE, {NAME: BASE[KEY] * vector[:, None]}))
    assert NAME + ".on_input" in sdbench.lora("convert", X, "--naming", "kohya")


def test_diffusers_gets_all_dora_or_none(sdbench):
    _, dora, change = stacks.dora("linear", by_input=False)
    other, plain_change = plain(NAME.replace("fc1", "fc2"), 12, 20)
    save(MODEL, BASE), save(X, dora | other)
    sdbench.fails("lora", "convert", X, "--naming", "diffusers", "-o", OUT, saying="mixes DoRA.*--base")
    assert not any("magnitude" in key for key in sdbench.lora("convert", X, "--naming", "diffusers", "--base", MODEL))
    assert_near(effect(sdbench, OUT), baked(BASE, change | {NAME.replace("fc1", "fc2"): plain_change}))
    assert NAME + ".dora_scale" in sdbench.lora("convert", X, "--naming", "kohya")


def test_comfyuis_names_get_its_suffixes(sdbench):
    """Even behind a LoRA whose factors have PEFT's."""
    first = plain("diffusion_model.middle_block.1.proj_in", 4, 4, suffixes=PEFT)[0]
    second = loras.module(MIDDLE, "with bias") | {MIDDLE + ".dora_scale": noise(0, 12, 1)}
    got = sdbench.lora("merge", save(X, first), save(Y, second))
    assert {key.rpartition(".")[2] for key in got} == {"weight", "diff_b", "dora_scale"}


def test_attention_layers_keep_one_alpha(sdbench):
    lora = loras.module(MIDDLE) | loras.module(NAME)
    got = sdbench.rescale(save(X, lora), "--blocks", "1,M00=2", "--scale-target", "alpha")
    loras.assert_scaled(got, lora, {MIDDLE: 2, NAME: 1})
    assert got[MIDDLE + ".alpha"] == got[NAME + ".alpha"]


def test_peft_does_not_apply_a_folded_alpha_again(sdbench):
    path = save("adapter_model.safetensors", plain("base_model.model.blocks.0.q", 4, 4, suffixes=PEFT)[0])
    Path("adapter_config.json").write_text('{"r": 2, "lora_alpha": 8}')
    sdbench.fails("lora", "merge", path, "-o", path, "--force", saying="adapter_config.json.*--allow mismatch")
    sdbench.ok("lora", "merge", path, "-o", "new/" + path, "--parents")


def test_peft_gets_no_alpha_tensor(sdbench):
    lora, change = plain("unet.conv_in", 4, 4, suffixes=PEFT)
    got = sdbench.rescale(save(X, lora), "--current", 3, "--scale-target", "alpha")
    assert got.keys() == lora.keys() and np.allclose(np.matmul(*map(got.get, lora)), 3 * change, atol=1e-5)


@pytest.mark.parametrize("job", ["rescale --blocks 0,D00=1", "prune --by module --ratio 0.9"])
def test_xlabs_names_keep_the_modules_that_comfyui_looks_for(sdbench, job):
    last = ["double_blocks.18.processor.qkv_lora2", "single_blocks.37.processor.qkv_lora"]
    names = [f"double_blocks.{n}.processor.qkv_lora1" for n in range(8)] + last
    lora = {key: tensor for name in names for key, tensor in plain(name, 18, 6, suffixes=XLABS)[0].items()}
    got = sdbench.lora(*job.split(), save(X, lora))
    assert all(name + end in got for name in last for end in XLABS)
    assert sum(tensor.any() for key, tensor in got.items() if ".up." in key) == 1


def test_flux_layers_that_diffusers_would_drop_are_named(sdbench):
    sdbench.lora("convert", save(X, stacks.flux()[1]), "--naming", "kohya")
    assert "outside Flux's blocks" in sdbench.said


@pytest.mark.parametrize("by_input", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_dora_on_the_text_projection(sdbench, by_input, transposed):
    name, key = "lora_te2_text_projection", "conditioner.embedders.1.model.text_projection"
    key, stored = (key, np.transpose) if transposed else (key + ".weight", np.asarray)
    weight, (lora, change) = noise(1, 600, 5), plain(name, 600, 5)
    magnitude = 2 + abs(noise(2, *((1, 5) if by_input else (600, 1))))
    model = {UNET + "label_emb.0.0.weight": noise(0, 2, 2), key: stored(weight).copy()}
    save(MODEL, model), save(X, lora | {name + ".dora_scale": magnitude})
    wanted = model | {key: stored(weight + 0.5 * stacks.dora_change(weight, change, magnitude))}
    assert_near(sdbench.lora("apply", MODEL, X, "--strength", 0.5), wanted)
    for job in ("rescale --current 0.5", "merge --strength 0.5"):
        sdbench.lora(*job.split(), X, "--base", MODEL)
        assert_near(effect(sdbench, OUT), wanted, 1e-5)
    sdbench.lora("convert", X, "--naming", "comfy")
    assert_near(sdbench.lora("apply", MODEL, OUT, "--strength", 0.5, out=Y), wanted)


def test_comfyuis_names_for_parts_of_flux(sdbench):
    block = "single_blocks.0."
    shapes = {"linear1.weight": (42, 6), "linear1.bias": (42,), "norm.key_norm.scale": (3,), "linear2.weight": (6, 30)}
    model = {UNET + block + path: noise(0, *shape) for path, shape in shapes.items()}
    lora, change = plain(f"diffusion_model.{block}linear1_qkv", 18, 6)
    changes = {path: noise(1, *shape) for path, shape in list(shapes.items())[1:]}
    lora |= {f"diffusion_model.{block}{path}.diff": tensor for path, tensor in changes.items()}
    changes["linear1.weight"] = np.pad(change, ((0, 24), (0, 0)))
    wanted = baked(model, changes, 1, lambda path: UNET + block + path)
    save(MODEL, model)
    assert_near(effect(sdbench, save(X, lora)), wanted)
    for job in ("convert --naming comfy", "convert --naming kohya", f"merge {X} --strength 0.5 --strength 0.5"):
        sdbench.lora(*job.split(), X)
        assert_near(effect(sdbench, OUT), wanted)


@pytest.mark.parametrize("suffix", ["diff_m", "modulation.diff"])
def test_a_change_to_wans_modulation(sdbench, suffix):
    model = {f"blocks.{n}.modulation": noise(n, 1, 6, 4) for n in range(2)}
    lora = {f"diffusion_model.blocks.{n}.{suffix}": noise(5 + n, 1, 6, 4) for n in range(2)}
    changes = dict(zip(model, lora.values(), strict=True))
    save(MODEL, model), save(X, lora)
    assert_near(sdbench.lora("apply", MODEL, X, "--strength", 0.8), baked(model, changes, 0.8, str))
    for job, factor in [("rescale --current 2", 2), (f"merge {X}", 2), ("resize --rank 1", 1)]:
        assert_near(sdbench.lora(*job.split(), X), {name: factor * tensor for name, tensor in lora.items()})
    got = sdbench.lora("rescale", X, "--blocks", "1,L00=0")
    models.assert_same(got, dict(list(lora.items())[1:]))

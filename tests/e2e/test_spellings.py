"""One tensor is one tensor under any spelling. The other spellings come from the tables in data/layouts."""

import json
import os
import re
from pathlib import Path

import layouts
import models
import numpy as np
import pytest
from layouts import DENOISER, bare, component, in_diffusers, save_pipeline
from models import OUT, A, B, C, assert_same, load

QKV = "double_blocks.0.img_attn.qkv.weight"
Q, K, V = (f"transformer_blocks.0.attn.to_{letter}.weight" for letter in "qkv")
UNETS = ("sd1", "sd2", "sdxl")


def save(path, tensors, metadata=None):
    return models.save(
        path, {n: t if isinstance(t, models.Raw) else np.asarray(t, order="C") for n, t in tensors.items()}, metadata
    )


def whole(family, seed):
    """Without the buffers that diffusers has no names for."""
    model = layouts.narrow(family, seed, depth=None if family in UNETS else 2, shrink=64 if family in UNETS else 128)
    named = {name for name, _, aliases in layouts.layout(family) if aliases}
    return {name: tensor for name, tensor in model.items() if name in named and tensor.dtype.kind == "f"}


def denoiser(family, seed):
    model = layouts.narrow(family, seed, depth=2)
    return {name: tensor for name, tensor in model.items() if name.startswith(DENOISER)}


def split(model, family="flux"):
    return component(in_diffusers(family, model))


def renamed(model, old, new):
    return {re.sub(old, new, name): tensor for name, tensor in model.items()}


def blend(a, b, alpha):
    return {name: (1 - alpha) * a[name].astype(float) + alpha * b[name] for name in a}


def assert_near(got, wanted, tolerance=1e-5):
    assert sorted(got) == sorted(wanted)
    for name, tensor in wanted.items():
        values = models.wide(got[name])
        assert values.shape == tensor.shape and np.abs(values - tensor).max(initial=0) <= tolerance, name


def spellings(family):
    """Ways to store a whole model in one file."""
    ways = [dict, lambda model: in_diffusers(family, model)]
    ways.append(lambda model: renamed(model, "^" + DENOISER, "diffusion_model."))
    ways.append(lambda model: renamed(renamed(model, "^" + DENOISER, ""), r"_norm\.scale$", "_norm.weight"))
    return ways


@pytest.mark.parametrize("family", layouts.FAMILIES)
def test_any_two_spellings_merge_into_the_first(sdbench, family):
    a, b = whole(family, 1), whole(family, 2)
    rng = np.random.default_rng(list(family.encode()))
    ways, alpha = spellings(family), round(rng.uniform(0.1, 0.9), 2)
    native = ways[rng.choice([0, 2, 3])]
    wanted = blend(a, b, alpha)
    if family in ("flux", "chroma"):  # they have no block for the VAE
        wanted |= {name: tensor for name, tensor in a.items() if name.startswith("vae.")}
    for first, second in (ways[1], native), (native, ways[1]):
        assert_near(sdbench.merge(save(A, first(a)), save(B, second(b)), "--alpha", alpha), first(wanted))
        assert sdbench.said == ""


@pytest.mark.parametrize("family", layouts.FAMILIES)
def test_renaming_there_and_back(sdbench, family):
    model = whole(family, 1)
    wanted = in_diffusers(family, model)
    if all(name.startswith("transformer.") for name in wanted):
        wanted = component(wanted)
    assert_near(sdbench.convert(save(A, model), "--naming", "diffusers"), wanted, 0)
    os.rename(OUT, B)
    back = sdbench.convert(B, "--naming", "native")
    assert_near(
        {name: tensor for name, tensor in back.items() if not name.endswith(("position_ids", "inv_freq"))}, model, 0
    )


@pytest.mark.parametrize("method", ["slerp", "ties_add_difference", "dare", "top_k_tensor_sum"])
def test_a_method_sees_the_fused_tensor_in_chunks_that_cross_its_parts(sdbench, method):
    rng = np.random.default_rng(1)
    inputs = [denoiser("flux", seed) for seed in (1, 2, 3)][: 3 if method in ("dare", "ties_add_difference") else 2]
    for model in inputs:
        model[DENOISER + QKV] = rng.standard_normal((3 * 211, 701), np.float32)
    paths = [save(path, model) for path, model in zip((A, B, C), inputs, strict=False)]
    fused = sdbench.merge(*paths, "-m", method, "--alpha", 0.4)
    save(A, split(inputs[0]))
    assert_near(sdbench.merge(*paths, "-m", method, "--alpha", 0.4), split(fused), 0)
    sdbench.ok("merge", *paths, "-m", method, "--sweep", "alpha=0.4,0.6", "-o", "s{}.ckpt")
    assert_near(sdbench.convert("s0.4.ckpt"), split(fused), 0)


def test_a_file_may_fuse_what_is_natively_apart(sdbench):
    def fused(model):
        model = dict(model)
        for name in [name for name in model if name.endswith(".q_proj.weight")]:
            parts = [model.pop(name.replace("q_proj", part)) for part in ("q_proj", "k_proj", "v_proj")]
            model[name.replace("q_proj", "qkv")] = np.concatenate(parts)
        return model

    a, b = denoiser("flux3", 1), denoiser("flux3", 2)
    assert_near(sdbench.merge(save(A, fused(a)), save(B, b)), fused(blend(a, b, 0.5)))
    assert_near(sdbench.merge(B, A), blend(a, b, 0.5))
    wanted = a | {name: tensor for name, tensor in b.items() if ".k_proj." in name}
    assert_near(sdbench.merge(A, B, "--alpha", 0, "--rule", ":k_proj:1"), fused(wanted), 0)


def test_parts_have_their_own_scales_and_dtypes(sdbench):
    model = denoiser("flux", 1)
    stored, wanted = split(model), split(model)
    for name, scale in (Q, 0.5), (K, 4.0):
        stored[name] = models.e4m3(stored[name])
        stored[name.replace("weight", "scale_weight")] = np.float32(scale)
        wanted[name] = scale * models.wide(stored[name])
    assert_near(sdbench.convert(save(A, stored)), wanted, 0)
    assert_near(
        sdbench.merge(save(B, model), A, "--alpha", 1),
        model | {DENOISER + QKV: np.vstack([wanted[n] for n in (Q, K, V)])},
        0,
    )

    mixed = split(model) | {Q: wanted[Q].astype(np.float16), K: models.bfloat(wanted[K]), V: models.e4m3(wanted[V])}
    got = sdbench.convert(save(A, mixed))
    assert_near(got, {name: models.wide(tensor) for name, tensor in mixed.items()}, 0)
    assert got[Q].dtype == np.float32


def test_parts_that_make_no_whole_stay_as_they_are(sdbench):
    a, b = ({name: t for name, t in split(denoiser("flux", seed)).items() if name != K} for seed in (1, 2))
    wanted = a | {name: tensor for name, tensor in b.items() if name.startswith("transformer_blocks.0.")}
    assert_near(sdbench.merge(save(A, a), save(B, b), "--alpha", "0,D00=1"), wanted, 0)
    sdbench.refuses(A, save(B, denoiser("flux", 2)), saying="lacks 2 tensors.*to_q.*lacks 1 tensor.*qkv")
    sdbench.fails("convert", A, "--naming", "native", "-o", "x.safetensors", saying="to_q.weight cannot be renamed")
    a[K] = a[Q][:5]
    assert_near(sdbench.convert(save(A, a)), a, 0)


def test_a_tensor_under_two_names_is_merged_under_both(sdbench):
    a, b, other = denoiser("flux", 1), denoiser("flux", 2), denoiser("flux", 3)

    def twice(model, second):
        return bare(model) | {name: split(second)[name] for name in (Q, K, V)}

    assert_near(sdbench.merge(save(A, twice(a, other)), save(B, b)), twice(blend(a, b, 0.5), blend(other, b, 0.5)))
    assert_near(sdbench.merge(B, A), blend(a, b, 0.5))
    assert_near(sdbench.convert(A, "--naming", "native"), a, 0)


def test_names_that_look_like_made_up_keys_are_kept(sdbench):
    model = denoiser("flux", 1)
    norm = DENOISER + "single_blocks.0.norm.key_norm."
    model |= {norm + "weight": np.ones(2, np.float32), norm + "scale (copy 2)": np.ones(3, np.float32)}
    assert_near(sdbench.convert(save(A, model)), model, 0)


def test_inspect_lists_the_stored_tensors(sdbench):
    model = split(denoiser("flux", 1))
    tensors = {
        item["name"]: item for item in sdbench.json("inspect", save(A, model), "--tensors", "--stats")["tensors"]
    }
    assert sorted(tensors) == sorted(model)
    for name, item in tensors.items():
        assert item["shape"] == list(model[name].shape) and item["diffusers_names"] == ["transformer." + name]
        assert item["max"] == pytest.approx(model[name].max())
    assert [tensors[name]["block"] for name in (V, "single_transformer_blocks.1.proj_mlp.bias")] == ["D00", "S01"]


def test_analyses_do_not_depend_on_the_spelling(sdbench):
    a, b = denoiser("flux", 1), denoiser("flux", 2)
    mixed = {name: tensor.astype(np.float32) for name, tensor in blend(a, b, 0.25).items()}
    save(A, a), save(B, b), save(C, mixed)
    commands = ("compare", A, B, "--alpha", 0.3), ("fit", C, A, B)
    fused = [sdbench.ok(*command) for command in commands]
    save(A, split(a)), save(C, split(mixed))
    assert [sdbench.ok(*command) for command in commands] == fused


@pytest.mark.parametrize(
    ("text", "taken"),
    [
        ("to_k", "to_k"),
        ("proj", "proj"),
        ("img_attn.qkv", r"^transformer_blocks.*\.to_[qkv]\."),
        ("NOT to_v", "^(?!.*to_v)"),
    ],
)
def test_rules_see_the_stored_names_first(sdbench, text, taken):
    a, b = denoiser("flux", 1), denoiser("flux", 2)
    wanted = split(a) | {name: t for name, t in split(blend(a, b, 0.5)).items() if re.search(taken, name)}
    assert_near(sdbench.merge(save(A, split(a)), save(B, b), "--alpha", 0, "--rule", f":{text}:0.5"), wanted)


def test_sparsify_takes_the_stored_parts(sdbench):
    model = split(denoiser("flux", 1))
    sdbench.ok("sparsify", save(A, model), "--sparsity", 0.5, "--only", "0.attn.to_k", "-o", OUT)
    for name in K, "single_" + K:
        model[name] = np.where(abs(model[name]) > np.median(abs(model[name])), model[name], 0)
    assert_near(load(OUT), model, 0)
    assert "50.0%" in sdbench.out


def test_a_nan_is_named_by_its_part(sdbench):
    a, b = denoiser("flux", 1), denoiser("flux", 2)
    b = split(b) | {V: np.full_like(split(b)[V], np.nan)}
    sdbench.refuses(save(A, split(a)), save(B, b), saying=f"{V} would hold NaN, which comes from {B}")


def test_what_the_first_input_lacks_gets_its_spelling(sdbench):
    a, b = denoiser("flux", 1), denoiser("flux", 2)
    plain = {name: tensor for name, tensor in a.items() if "guidance_in" not in name}
    assert_near(sdbench.merge(save(A, split(plain)), save(B, b), "--alpha", 0), split(b | plain), 0)
    assert_near(sdbench.merge(A, save(B, whole("flux", 2)), "--alpha", 0), whole("flux", 2) | plain, 0)


def test_a_folder_becomes_a_checkpoint(sdbench):
    model = whole("sdxl", 1)
    folder = in_diffusers("sdxl", model) | {"image_encoder.weight": np.ones((2, 2), np.float32)}
    ids = {"conditioner.embedders.0.transformer.text_model.embeddings.position_ids": np.arange(77)[None]}
    assert_near(sdbench.convert(save_pipeline("pipeline", folder)), model | ids, 0)
    assert re.search("left out.*: image_encoder;", sdbench.said)
    assert_near(sdbench.merge(save(A, model), "pipeline"), model)


def test_two_denoisers_make_no_single_file(sdbench):
    a, b = denoiser("wan", 1), denoiser("wan", 2)
    for path, high, low in ("a", a, b), ("b", b, a):
        second = renamed(in_diffusers("wan", low), r"^transformer\.", "transformer_2.")
        save_pipeline(path, in_diffusers("wan", high) | second)
    sdbench.fails("convert", "a", "-o", OUT, saying="transformer_2 would be lost.*-o DIR/")
    sdbench.refuses(save(A, a), "b", saying="two denoisers, so name the subfolder")
    sdbench.ok("merge", "a", "b", "--alpha", "0,BLK01=1", "-o", "mix/")
    wanted = b | {name: tensor for name, tensor in a.items() if ".blocks.1." in name}
    assert_near(sdbench.convert("mix/transformer_2"), bare(wanted), 0)


@pytest.mark.parametrize("naming", ["native", "diffusers"])
def test_a_renamed_file_that_is_gone_is_computed_again(sdbench, naming):
    a, b = denoiser("flux", 1), denoiser("flux", 2)
    sdbench.ok("convert", save(A, split(a) if naming == "native" else a), "--naming", naming, "--dtype", "f16", "-o", C)
    first = sdbench.merge(C, save(B, b), "--rounding", "stochastic", "--rule", ":proj:0.1")
    os.remove(C)
    sdbench.ok("run", OUT, "-o", "again.safetensors")
    assert_same(load("again.safetensors"), first)


def test_a_folders_denoiser_alone_has_no_prefix(sdbench):
    a, b = denoiser("flux2", 1), denoiser("flux2", 2)
    save_pipeline("a", in_diffusers("flux2", a))
    assert_near(sdbench.convert("a", "--naming", "native"), a, 0)
    assert_near(sdbench.convert("a"), bare(a), 0)
    sdbench.ok("convert", "a", "--dtype", "f16", "-o", C)
    first = sdbench.merge(C, save(B, b), "--rounding", "stochastic")
    os.remove(C)
    sdbench.ok("run", OUT, "-o", "again.safetensors")
    assert_same(load("again.safetensors"), first)
    sdbench.ok("convert", "a", "--naming", "diffusers", "-o", "renamed.json")
    sdbench.ok("merge", "renamed.json", B, "-o", "mix/")
    assert_near(layouts.load_pipeline("mix"), in_diffusers("flux2", blend(a, b, 0.5)))


def test_a_vae_in_either_naming(sdbench):
    a, b = whole("sd1", 1), whole("sd1", 2)
    own, other = ({n: t for n, t in model.items() if n.startswith("first_stage_model.")} for model in (a, b))
    save(C, component(in_diffusers("sd1", other), "vae"))
    assert_near(sdbench.convert(save(A, a), "--vae", C), a | other, 0)
    alone = renamed(own, "^first_stage_model.", "")
    assert_near(sdbench.merge(save(B, alone), C), renamed(blend(own, other, 0.5), "^first_stage_model.", ""))
    sdbench.fails("convert", save(A, denoiser("wan", 1)), "--vae", C, "-o", "x.safetensors", saying="other layers.*Wan")


@pytest.mark.parametrize("channels", [16, 48])
def test_a_vae_must_have_the_channels_that_the_denoiser_puts_out(sdbench, channels):
    """Wan's variants differ in them, and its first layer does not tell: a control model reads three times 16."""
    head = DENOISER + "head.head.weight"
    a = denoiser("wan", 1)
    save(A, a | {head: np.ones((4 * channels, a[head].shape[1]), np.float32)})
    for own, table in (16, "wan_vae"), (48, "wan_5b_vae"):
        vae = layouts.narrow(f"components/{table}", 2, shrink=None)
        vae["vae.decoder.conv1.weight"] = np.ones((2, own, 3, 3, 3), np.float32)
        save(C, renamed(vae, r"^vae\.", ""))
        if own == channels:
            assert_same(sdbench.convert(A, "--vae", C), load(A) | vae)
        else:
            saying = f"{own} channels, but this Wan model's have {channels}"
            sdbench.fails("convert", A, "--vae", C, "-o", "x.safetensors", saying=saying)


@pytest.mark.parametrize(
    ("family", "layer", "wide", "wider"), [("flux", "img_in", 128, 384), ("wan", "patch_embedding", 36, 48)]
)
def test_a_wider_first_layer(sdbench, family, layer, wide, wider):
    name, rng = f"{DENOISER}{layer}.weight", np.random.default_rng(1)
    a, b, c = (denoiser(family, seed) for seed in (1, 2, 3))
    rows, plain, *kernel = a[name].shape
    b[name], c[name] = (rng.standard_normal((rows, inputs, *kernel), np.float32) for inputs in (wide, wider))
    wanted = blend(a, b | {name: b[name][:, :plain]}, 0.5)
    wanted[name] = np.concatenate([wanted[name], b[name][:, plain:]], axis=1)
    assert_near(sdbench.merge(save(A, split(a, family)), save(B, b)), split(wanted, family))
    sdbench.ok("mix", A, B, "-o", OUT, "--force")
    assert_near(load(OUT), split(wanted, family))
    sdbench.refuses(B, save(C, c), saying="extra inputs merges only with its like or with a plain one")


def test_precise_tensors_keep_their_bits(sdbench):
    save(A, denoiser("minimax_h3", 1))
    names = "video_patch_proj.weight", "condition_proj.weight", "blocks.0.norm1.weight", "blocks.0.mlp.fc1.weight"
    for dtype, wanted in ("bf16", "F32 BF16 BF16 BF16"), ("f8e4m3", "F32 F32 F32 F8_E4M3"):
        for got in sdbench.convert(A, "--dtype", dtype), sdbench.merge(A, A, "--dtype", dtype):
            assert [models.Raw.of(got[DENOISER + name]).dtype for name in names] == wanted.split()


def test_sizes_and_depths_do_not_merge(sdbench):
    def anima(depth):
        model = layouts.narrow("anima", 1, depth=1, shrink=512)
        layers = (renamed(model, r"model\.blocks\.0\.", f"model.blocks.{n}.") for n in range(depth))
        return {name: tensor for layer in layers for name, tensor in layer.items()}

    sdbench.refuses(
        save(A, anima(40)), save(B, anima(28)), "--alpha", "0,BLK03=1", saying="has 40 BLK layers and.* has 28"
    )
    smaller = layouts.narrow("wan", 2, depth=2, shrink=256)
    sdbench.refuses(save(A, denoiser("wan", 1)), save(B, smaller), saying="different sizes or versions of Wan")


def test_pruned_models_need_one_table(sdbench):
    def pruned(seed, table):
        model = {name: t for name, t in denoiser("minimax_h3", seed).items() if "time_embedder" not in name}
        model |= {name: tensor[:, :8] for name, tensor in model.items() if "adaln_proj.linear.weight" in name}
        return model | {DENOISER + "adaln_t_table": np.random.default_rng(table).standard_normal((1025, 8), np.float32)}

    a, b = pruned(1, 1), pruned(2, 1)
    assert_near(sdbench.merge(save(A, a), save(B, b)), blend(a, b, 0.5))
    sdbench.refuses(save(C, denoiser("minimax_h3", 2)), A, saying=f"{A} is pruned and {C} is not")
    sdbench.refuses(A, save(B, pruned(2, 2)), "--alpha", "0,BLK01=1", saying="different adaln_t_table")
    wanted = blend(a, b, 0.5) | {name: tensor for name, tensor in a.items() if "adaln_" in name}
    assert_near(sdbench.merge(A, B, "--rule", re.search("--rule '(.*?)'", sdbench.said)[1]), wanted)


def test_the_makers_shards_have_their_rows_by_head(sdbench):
    model = denoiser("minimax_h3", 1)
    model |= {name: np.ones(4, np.float32) for name in model if name.endswith("q_norm.weight")}
    by_head = {
        name: tensor.reshape(3, -1, 4, tensor.shape[1]).swapaxes(0, 1).reshape(tensor.shape)
        if "qkv_proj" in name
        else tensor
        for name, tensor in bare(model).items()
    }
    os.mkdir("maker")
    shard = "diffusion_pytorch_model-00001-of-00001.safetensors"
    index = "maker/diffusion_pytorch_model.safetensors.index.json"
    save(f"maker/{shard}", by_head)
    Path(index).write_text(json.dumps({"weight_map": dict.fromkeys(by_head, shard)}))
    assert_near(sdbench.convert(index), model, 0)
    Path("maker/config.json").write_text('{"_class_name": "Model"}')
    sdbench.ok("merge", "maker", save(B, model), "-o", "mix/")
    assert_near(load(f"mix/{shard}"), by_head)


def test_the_architecture_in_the_metadata_is_kept(sdbench):
    model = denoiser("ltx2", 1)
    save(A, model), save(B, model, {"config": "{}", "by": "me"})
    sdbench.merge(A, B, "--drop-meta", "*")
    assert models.metadata(OUT)["config"] == "{}"
    sdbench.convert(B, "--drop-meta", "config")
    assert "config" not in models.metadata(OUT)
    sdbench.convert(save_pipeline("pipeline", in_diffusers("ltx2", model)))
    assert 'metadata "config"' in sdbench.said


def test_a_variants_marker_follows_the_greater_share(sdbench):
    marker = "__index_timestep_zero__"
    save(A, denoiser("qwen_image", 1)), save(B, bare(denoiser("qwen_image", 2)) | {marker: np.zeros(0, np.float32)})
    assert DENOISER + marker not in sdbench.merge(A, B, "--alpha", 0.2)
    assert DENOISER + marker in sdbench.merge(A, B, "--alpha", 0.8)
    assert marker in sdbench.merge(B, A, "--alpha", 0.2)


def test_plans_and_recipes_state_only_a_chosen_naming(sdbench):
    save(A, denoiser("flux", 1))
    for options in [], ["--naming", "keep"], ["--naming", "native"]:
        assert ("naming" in sdbench.ok("convert", A, *options, "-o", OUT, "--force", "--dry-run")) == (
            "native" in options
        )
        sdbench.convert(A, *options)
        assert models.recipe(OUT)["options"].get("naming") == ("native" if "native" in options else None)


def test_naming_needs_a_checkpoint_of_a_family(sdbench):
    save(A, {"layer.0.weight": np.ones((2, 2), np.float32)})
    sdbench.fails("convert", A, "--naming", "native", "-o", OUT, saying="no known family")
    save(A, {f"lora_unet_x.lora_{side}.weight": np.ones((2, 2), np.float32) for side in ("up", "down")})
    sdbench.fails("convert", A, "--naming", "diffusers", "-o", OUT, saying="`sdbench lora convert`")

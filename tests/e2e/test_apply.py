"""lora apply, and merge --lora."""

import os

import loras
import models
import numpy as np
import pytest
import stacks
from conftest import simulated_gpu, wait_for
from models import OUT, UNET, A, B, save
from stacks import MODEL, X, Y, assert_near, baked, noise, plain

NAME = "lora_te_text_model_encoder_layers_0_mlp_fc1"
KEY = stacks.target_of(NAME)


@pytest.fixture
def pair():
    """A model and two LoRAs of every type, saved; the model, and each one's changes."""
    made = loras.every_type(), {key: 0.5 * tensor for key, tensor in loras.every_type(alpha=None).items()}
    model = stacks.model_for(made[0])
    save(MODEL, model), save(X, made[0]), save(Y, made[1])
    return model, *map(loras.deltas, made)


@pytest.mark.parametrize("device, env", [("cpu", {}), ("portable", {}), ("cuda", simulated_gpu())])
def test_every_type_in_a_stack(sdbench, pair, device, env):
    model, x, y = pair
    got = sdbench.lora("apply", MODEL, X, Y, "--strength", 0.7, "--strength", -0.3, "--device", device, env=env)
    assert_near(got, baked(baked(model, x, 0.7), y, -0.3))


@pytest.mark.parametrize("kind", ["linear", "locon", "locon with mid", "loha", "lokr"])
@pytest.mark.parametrize("by_input", [False, True])
def test_dora(sdbench, kind, by_input):
    model, lora, change = stacks.dora(kind, by_input)
    assert_near(sdbench.lora("apply", save(MODEL, model), save(X, lora), "--strength", 0.6), baked(model, change, 0.6))


@pytest.mark.parametrize("on_input", [0, 1])
def test_ia3(sdbench, on_input):
    model = stacks.model_for(loras.module(NAME, "locon"))
    weight = model[KEY]
    shape = [1, 1, 1, 1]
    shape[on_input] = weight.shape[on_input]
    vector = noise(3, 1, shape[on_input], 1, 1)
    lora = {NAME + ".weight": vector, NAME + ".on_input": np.array(on_input)}
    got = sdbench.lora("apply", save(MODEL, model), save(X, lora), "--strength", 0.5)
    assert_near(got, baked(model, {NAME: models.wide(weight) * vector.reshape(shape)}, 0.5))


@pytest.mark.parametrize("device, env", [("cpu", {}), ("cuda", simulated_gpu())])
def test_a_layer_of_many_tiles(sdbench, device, env):
    """LoKr's blocks straddle the tiles, and DoRA's norms by input take a pass of their own."""
    rows, columns = 2103, 1024
    model = stacks.model_for(loras.module(NAME)) | {KEY: noise(1, rows, columns)}
    lora, change = plain(NAME, rows, columns)
    magnitude = 50 + noise(2, 1, columns)
    lokr = {NAME + ".lokr_w1": noise(3, 3, 4), NAME + ".lokr_w2": noise(4, rows // 3, columns // 4)}
    inputs = save(MODEL, model), save(X, lora | {NAME + ".dora_scale": magnitude}), save(Y, lokr)
    got = sdbench.lora("apply", *inputs, "--threads", 3, "--device", device, env=env)
    assert_near(got, baked(model, {NAME: stacks.dora_change(model[KEY], change, magnitude) + loras.deltas(lokr)[NAME]}))
    if device == "cpu":
        models.assert_same(sdbench.lora("apply", *inputs, "--threads", 1, "--device", device), got)


def test_fused_and_swapped_rows(sdbench):
    model, lora, wanted = stacks.flux()
    assert_near(sdbench.lora("apply", save(MODEL, model), save(X, lora)), wanted)


def test_a_transposed_projection(sdbench):
    key = "conditioner.embedders.1.model.text_projection"
    model = {UNET + "label_emb.0.0.weight": noise(0, 2, 2), key: noise(1, 5, 7)}
    lora, change = plain("lora_te2_text_projection", 7, 5)
    assert_near(
        sdbench.lora("apply", save(MODEL, model), save(X, lora)), baked(model, {"": change.T}, 1, lambda _: key)
    )


def test_an_ambiguous_lora_takes_the_models_family(sdbench):
    key = "cond_stage_model.model.transformer.resblocks.0.attn.in_proj_weight"
    model = models.model("sd2", 0) | {key: noise(1, 12, 4)}
    lora, change = plain("lora_te_text_model_encoder_layers_0_self_attn_v_proj", 4, 4)
    got = sdbench.lora("apply", save(MODEL, model), save(X, lora))
    assert_near({key: got[key]}, {key: model[key] + np.pad(change, ((8, 0), (0, 0)))})


def test_an_unknown_family_is_matched_by_path(sdbench):
    model = {"blocks.3.self_attn.q.weight": noise(0, 4, 5)}
    lora, change = plain("lora_unet_blocks_3_self_attn_q", 4, 5)
    got = sdbench.lora("apply", save(MODEL, model), save(X, lora))
    assert_near(got, {name: tensor + change for name, tensor in model.items()})


@pytest.fixture
def by_block():
    """A model with a LoRA that has a module in every block; and what a factor for each block bakes."""
    lora, blocks = loras.by_block()
    keys = {"lora_unet_" + key[len(UNET) : -7].replace(".", "_"): key for key in models.model("sd1", 0)} | {NAME: KEY}
    model = {keys[name]: noise(seed, loras.ROWS, loras.INPUTS) for seed, name in enumerate(blocks)}
    os.mkdir("loras")
    save(MODEL, model), save("loras/Ink Wash.safetensors", lora)

    def wanted(factor, start=model):
        changes = {name: factor(blocks[name]) * change for name, change in loras.deltas(lora).items()}
        return baked(start, changes, 1, keys.get)

    return wanted


@pytest.mark.parametrize(
    "text, strength, text_strength, block",
    [
        ("<lora:Ink Wash>", 1, 1, None),
        ("a cat, <lora:ink wash:0.7>, masterpiece", 0.7, 0.7, None),
        ("<LYCO:Ink Wash.safetensors: -0,5 >", -0.5, -0.5, None),
        ("<lora:loras\\Ink Wash:0.2:0.9>", 0.9, 0.2, None),
        ("<lora:Ink Wash:unet=0.5>", 0.5, 1, None),
        ("<lora:Ink Wash:0.7:lbw=0,M00=1>", 0.7, 0.7, "M00"),
        ("<lora:Ink Wash:0.7:" + ",".join("01"[i == 13] for i in range(26)) + ">", 0.7, 0.7, "M00"),
        ("<lora:Ink Wash:0.25><lora:Ink Wash:0.5>", 0.75, 0.75, None),
    ],
)
def test_tags_as_pasted(sdbench, by_block, text, strength, text_strength, block):
    sdbench.ok("settings", "add-folder", "loras")
    wanted = by_block(lambda b: (text_strength if b == "BASE" else strength) * (block in (None, b)))
    assert_near(sdbench.lora("apply", MODEL, text), wanted)
    sdbench.ok("run", OUT, "-o", "again.safetensors", "--device", "cpu")
    assert_near(models.load("again.safetensors"), wanted)
    assert models.recipe("again.safetensors") == models.recipe(OUT)


@pytest.mark.parametrize(
    "text, saying",
    [
        ("<lora:Ink Wash:strong>", "not a strength"),
        ("<lora:Ink Wash:1", "> is missing"),
        ("<lora:Ink Wash:1:stop=10>", "stop= cannot be baked"),
        ("<lora:Ink Wash:1:1:16>", "resize"),
    ],
)
def test_bad_tags(sdbench, by_block, text, saying):
    sdbench.fails("lora", "apply", MODEL, text, "-o", OUT, saying=saying, status=2)


def test_a_tag_must_name_one_file(sdbench, by_block):
    arguments = "lora", "apply", MODEL, "<lora:Ink Wash>", "-o", OUT
    sdbench.fails(*arguments, saying="no LoRA called Ink Wash.*add-folder")
    sdbench.ok("settings", "add-folder", "loras")
    save("Ink Wash.safetensors", loras.module(NAME))
    sdbench.fails(*arguments, saying="two LoRAs are called Ink Wash")


def test_block_weights_go_with_their_lora(sdbench, by_block):
    path, weights = "loras/Ink Wash.safetensors", models.random_weights("sd1", 4)
    got = sdbench.lora(
        "apply", MODEL, path, path, "--strength", 2, "--blocks", models.as_text(weights), "--blocks", 0.25
    )
    assert_near(got, by_block(lambda block: 2 * weights[block] + 0.25))
    sdbench.fails(
        "lora", "apply", MODEL, path, "--strength", 1, "--strength", 1, "-o", "x.pt", saying="1 LoRA", status=2
    )


@pytest.mark.parametrize("method", ["weighted_sum", "slerp", "top_k_tensor_sum"])
def test_merge_adds_loras_last(sdbench, pair, method):
    model, x, y = pair
    save(A, model), save(B, {name: noise(9, *tensor.shape) for name, tensor in model.items()})
    merged = sdbench.merge(A, B, "-m", method, "--clip")
    got = sdbench.merge(A, B, "-m", method, "--clip", "--lora", X, "--lora", Y, "--strength", -2)
    assert_near(got, baked(baked(merged, x), y, -2))
    sdbench.ok("run", OUT, "-o", "again.safetensors", "--device", "cpu")
    assert_near(models.load("again.safetensors"), got)


def test_strength_sweeps(sdbench, pair):
    model, x, y = pair
    sdbench.ok("lora", "apply", MODEL, X, Y, "--strength", 0.5, "--sweep", "strength2=-1:1:1", "-o", "s{}.safetensors")
    for value in (-1, 0, 1):
        assert_near(models.load(f"s{value}.safetensors"), baked(baked(model, x, 0.5), y, value))
    sdbench.ok("lora", "apply", MODEL, X, Y, "--sweep", "blocks2:BASE=0", "-o", "b{}.safetensors")
    assert_near(models.load("b0.safetensors"), baked(model, x))
    sdbench.fails(
        "lora", "apply", MODEL, X, "--sweep", "strength2=1", "-o", "{}.pt", saying="cannot be swept", status=2
    )


def test_the_plan_names_what_does_not_match(sdbench, pair):
    save(X, loras.module(NAME) | loras.module(loras.MIDDLE))
    arguments = "lora", "apply", MODEL, X, "-o", OUT, "--dry-run", "--allow", "partial"
    plan = sdbench.json(*arguments)
    assert plan["loras"] == [{"path": X, "strength": 1, "matched": 1, "unmatched": [loras.MIDDLE]}]
    assert f"no match {loras.MIDDLE}" in sdbench.ok(*arguments)
    assert f"{loras.MIDDLE} matches no layer" in sdbench.said


@pytest.mark.parametrize(
    "lora, saying",
    [
        (loras.by_block("sdxl")[0], r"no match.*SDXL LoRA.*SD1 model.*families differ"),
        (loras.module(loras.MIDDLE), r"no match.*SD1 LoRA.*SD1 model"),
        (loras.module(NAME, "locon"), r"no match.*is 12x180, but .* is 12x20"),
        ({NAME + ".oft_blocks": noise(0, 2, 6, 6)}, "OFT, is not understood"),
    ],
)
def test_refusals(sdbench, pair, lora, saying):
    sdbench.fails("lora", "apply", MODEL, save(X, lora), "-o", OUT, saying=saying)


@pytest.mark.parametrize("strength", [1e-1, 1e-4, 1e-9])
def test_it_says_what_survived_rounding(sdbench, strength):
    model = stacks.model_for(loras.module(NAME)) | {KEY: noise(1, 100, 200, dtype=np.float16)}
    lora, change = plain(NAME, 100, 200)
    got = sdbench.lora("apply", save(MODEL, model), save(X, lora), "--strength", strength)
    loss = np.linalg.norm(got[KEY] - (model[KEY] + strength * change)) / np.linalg.norm(strength * change)
    assert sdbench.findings["survived"] == pytest.approx(max(1 - loss, 0), abs=2e-3)
    assert ("wider --dtype" in sdbench.said) == (loss > 0.1)


def test_overflow_and_nan_are_counted(sdbench):
    weight = np.full((40, 40), 60000, np.float16)
    weight[0, 0] = np.nan
    model = stacks.model_for(loras.module(NAME)) | {KEY: weight}
    change = np.where(np.arange(1600).reshape(40, 40) < 1500, 32, 10000).astype(np.float32)
    got = sdbench.lora("apply", save(MODEL, model), save(X, {NAME + ".diff": change}), "--allow", "non-finite")
    assert (sdbench.report["nan"], sdbench.report["overflow"], got[KEY][0, 1]) == (1, 100, 60032)


def test_the_merge_screen_takes_tags(window, sdbench, pair):
    model, x, _ = pair
    window.open(MODEL, save(B, model))
    window.press("<", "<lora:x:much>", "Enter")
    window.expect("not a strength")
    window.press("C-u", "<lora:x:0.5>", "Enter")
    window.expect("lora <lora:x:0.5>", "differs", "warning  x.safetensors: ")
    window.press("r")
    wait_for(lambda: os.path.exists("mix.safetensors"))
    assert_near(models.load("mix.safetensors"), baked(model, x, 0.5))


def test_what_is_meant_as_a_lora_is_not_passed_over(sdbench, pair):
    sdbench.fails("lora", "apply", MODEL, f"{Y} <lora:x>", "-o", OUT, saying=f"<lora:{Y}>", status=2)
    sdbench.fails("lora", "apply", MODEL, f"{'word, ' * 99}{Y} <lora:x>", "-o", OUT, saying=Y, status=2)


BROKEN_TAGS = (
    "<lroa:y:0.5>|<loar:z>|<lor:z:1>|<loraa:z:1>|<1ora:z:1>|<lycoris:z:1>|< lora:z:1>|<lora :z:1>|<lora z>|<loraz:0.5>|"
    "<lora;z;0.5>|lora:z:0.5>|lora:z:0.5|lora:z|(LoRA: z:1)|[lora:z:0.5]|lroa:z>|z:0.5>|<:z:0.5>|<y:0.5>|<net:y:0.5>|"
    "\uff1clora\uff1az\uff1a0.5\uff1e|<lora\uff1az\uff1a0.5>|<\uff4c\uff4f\uff52\uff41:z:1>|&lt;lora:z:1&gt;|<lroa:z:1"
)


@pytest.mark.parametrize("tag", BROKEN_TAGS.split("|"))
def test_a_broken_tag_is_refused(sdbench, pair, tag):
    for text in (f"a cat, <lora:x> {tag}, 8k", f"{tag} <lora:x>", tag):
        sdbench.fails("lora", "apply", MODEL, text, "-o", OUT, saying="broken tag.*<lora:NAME", status=2)


@pytest.mark.parametrize(
    "words",
    [
        "(lora:1.2), (flora:0.8), [flora:fauna:0.5], (dora the explorer:1.1), Lora, lord: a king",
        ":<, >_<, <3, >:(, <o>_<o>, 16:9, a > b, \u732b\uff1a\u767d\uff0c\u300a\u6625\u300b",
        "<hypernet:y:0.6> <cat-toy> <flora> <embed:y> <segment:face,0.5> <random:a,b> <clip:skip:2>",
        'Steps: 20, Size: 512x768, Lora hashes: "x: 0123abcd", LoRA: none',
    ],
)
def test_a_prompts_other_words_and_tags_are_passed_over(sdbench, pair, words):
    assert_near(sdbench.lora("apply", MODEL, f"{words} <lora:x:0.5>\n{words}"), baked(*pair[:2], 0.5))


def test_a_lone_strength_goes_to_the_first_tag(sdbench, pair):
    model, x, y = pair
    got = sdbench.merge(MODEL, MODEL, "--lora", "<lora:x:0.8:0.8> <lora:y>", "--strength", 0.5)
    assert_near(got, baked(baked(model, x, 0.5), y))


def test_a_lora_with_nan_is_refused(sdbench, pair):
    lora = loras.module(NAME)
    lora[NAME + ".lora_up.weight"][0, 0] = np.nan
    sdbench.fails("lora", "apply", MODEL, save(X, lora), "-o", OUT, saying=f"NaN or Inf, from module {NAME} of {X}")


def test_survival_is_measured_in_any_rows(sdbench):
    model = {UNET + "double_blocks.0.img_attn.qkv.weight": noise(0, 1536, 512, dtype=np.float16)}
    lora, _ = plain("transformer.transformer_blocks.0.attn.to_v", 512, 512)
    sdbench.lora("apply", save(MODEL, model), save(X, lora), "--strength", 1e-6)
    assert sdbench.findings["survived"] < 0.1

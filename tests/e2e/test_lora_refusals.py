"""A job uses all of a LoRA, in a dtype that holds it, or refuses."""

import loras
import models
import numpy as np
import pytest
import stacks
from loras import MIDDLE
from models import OUT, UNET, save
from stacks import MODEL, X, Y, assert_near, baked, noise, plain

NAME, OTHER = (f"lora_te_text_model_encoder_layers_0_mlp_fc{i}" for i in "12")
KEY, MIDDLE_KEY = stacks.target_of(NAME), UNET + "middle_block.1.transformer_blocks.0.attn1.to_q.weight"
SOUND = loras.module(NAME)
BASE = stacks.model_for(SOUND | loras.module(OTHER))
PARTIAL = "--allow", "partial"

# What is added to a sound LoRA, and the name that the refusal gives.
FLAWS = {
    "no layer": (loras.module(OTHER.replace("fc2", "query")), "mlp_query"),
    "absent layer": (loras.module(OTHER.replace("_0_", "_7_")), "layers_7_"),
    "misfit": (loras.module(OTHER, "locon"), f"{OTHER} is 12x180"),
    "damaged": ({OTHER + ".lora_up.weight": noise(0, 12, 3)}, f"{OTHER}: its down is missing"),
    "OFT": ({OTHER + ".oft_blocks": noise(0, 2, 6, 6)}, f"{OTHER}: its type, OFT"),
    "tensor in a module": ({NAME + ".novelty": noise(0, 3)}, "novelty"),
    "whole weight": ({"diffusion_model.out.0.weight": noise(0, 3)}, "out.0.weight"),
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_part_of_a_lora_is_not_baked(sdbench, flaw):
    extra, saying = FLAWS[flaw]
    save(MODEL, BASE), save(X, SOUND | extra)
    for job in (
        ("lora", "apply", MODEL, X),
        ("merge", MODEL, MODEL, "--lora", X),
        ("sparsify", MODEL, "--sparsity", 0.5, "--lora", X),
    ):
        sdbench.fails(*job, "-o", OUT, saying=f"{saying}.*--allow partial")
    assert_near(sdbench.lora("apply", MODEL, X, *PARTIAL), baked(BASE, loras.deltas(SOUND)))
    assert_near(sdbench.lora("apply", MODEL, X, "--strength", 0), baked(BASE, {}))


def test_a_bias_that_the_model_lacks_is_not_dropped(sdbench):
    model = {key: tensor for key, tensor in BASE.items() if not key.endswith("bias")}
    inputs = save(MODEL, model), save(X, loras.module(NAME, "with bias"))
    sdbench.fails("lora", "apply", *inputs, "-o", OUT, saying=f"{NAME} changes a bias.*--allow partial")


@pytest.mark.parametrize("flaw", ["damaged", "OFT", "tensor in a module", "whole weight"])
@pytest.mark.parametrize("job", ["rescale --current 2", "merge --strength 2", "convert --naming diffusers"])
def test_part_of_a_lora_is_not_rewritten(sdbench, flaw, job):
    extra, saying = FLAWS[flaw]
    sdbench.fails("lora", *job.split(), save(X, SOUND | extra), "-o", OUT, saying=f"{saying}.*--allow partial")
    sdbench.lora(*job.split(), X, *PARTIAL, out=Y)
    got = sdbench.lora("apply", save(MODEL, BASE), Y, *PARTIAL)
    assert_near(got, baked(BASE, loras.deltas(SOUND), 1 if "convert" in job else 2))


@pytest.mark.parametrize("job", ["resize --rank 3", "prune --ratio 0", "normalize --max-norm 1000"])
def test_a_damaged_module_is_not_passed_on(sdbench, job):
    extra, saying = FLAWS["damaged"]
    sdbench.fails("lora", *job.split(), save(X, SOUND | extra), "-o", OUT, saying=f"{saying}.*--allow partial")
    assert_near(loras.deltas(sdbench.lora(*job.split(), X, *PARTIAL)), loras.deltas(SOUND))


def test_a_flaw_at_weight_0_is_none(sdbench):
    save(MODEL, BASE), save(X, SOUND | {MIDDLE + ".lora_up.weight": noise(0, 12, 3)})
    assert_near(sdbench.lora("apply", MODEL, X, "--blocks", "1,M00=0"), baked(BASE, loras.deltas(SOUND)))
    for operation in ("rescale", "merge"):
        assert_near(loras.deltas(sdbench.lora(operation, X, "--blocks", "1,M00=0")), loras.deltas(SOUND))


def test_embeddings_and_strays_change_no_layer(sdbench):
    extras = {name: noise(0, 2, 3) for name in ("bundle_emb.cat.string_to_param.*", "emb_params")}
    save(MODEL, BASE), save(X, SOUND | extras | {"step": np.int64(7), OTHER + ".alpha": np.float32(1)})
    assert_near(sdbench.lora("apply", MODEL, X), baked(BASE, loras.deltas(SOUND)))
    models.assert_same({name: sdbench.lora("merge", X, X, "--strength", 2)[name] for name in extras}, extras)
    save(Y, SOUND | {"emb_params": noise(1, 2, 3)})
    sdbench.fails("lora", "merge", X, Y, "-o", "z.pt", saying="emb_params.*--allow partial")


FLUX = UNET + "double_blocks.0.img_attn.proj.weight", "lora_unet_double_blocks_0_img_attn_proj"
WAN = "blocks.0.cross_attn.k.weight", "diffusion_model.blocks.0.cross_attn.k"


@pytest.mark.parametrize(
    "layer, absent, besides, sibling",
    [
        ((MIDDLE_KEY, MIDDLE), NAME, None, KEY.replace("fc1", "fc2")),
        (FLUX, "lora_unet_guidance_in_in_layer", None, UNET + "guidance_in.out_layer.weight"),
        (FLUX, "transformer.time_text_embed.guidance_embedder.linear_1", None, UNET + "guidance_in.out_layer.weight"),
        (
            FLUX,
            "lora_te3_encoder_block_0_layer_0_SelfAttention_q",
            "text_encoders.clip_l.transformer.text_model.final_layer_norm.weight",
            "text_encoders.t5xxl.transformer.shared.weight",
        ),
        (WAN, "diffusion_model.blocks.0.cross_attn.k_img", None, "blocks.1.cross_attn.k_img.weight"),
        (WAN, "lora_te_layers_0_mlp_up_proj", None, "text_encoder.layers.0.mlp.up_proj.weight"),
    ],
)
def test_what_a_whole_model_may_lack(sdbench, layer, absent, besides, sibling):
    """With a sibling of the layer, the model is no longer one without that network or those layers."""
    key, name = layer
    model = {key: noise(0, 4, 4)} | ({besides: noise(1, 4)} if besides else {})
    if key == MIDDLE_KEY:
        model |= {UNET + "output_blocks.11.0.in_layers.0.weight": noise(0, 4)}
    lora, change = plain(name, 4, 4)
    got = sdbench.lora("apply", save(MODEL, model), save(X, lora | plain(absent, 4, 4)[0]))
    assert_near(got, model | {key: model[key] + change})
    save(MODEL, model | {sibling: noise(2, 4, 4)})
    sdbench.fails("lora", "apply", MODEL, X, "-o", Y, saying=f"{absent} matches no layer")


def test_a_text_encoder_from_b_alone_is_baked(sdbench):
    denoiser = {key: tensor for key, tensor in BASE.items() if UNET in key}
    arguments = save(Y, denoiser), save(MODEL, BASE), "--lora", save(X, SOUND)
    assert_near(sdbench.merge(*arguments, "--strength", 0.5), baked(BASE, loras.deltas(SOUND), 0.5))
    sdbench.ok("merge", *arguments, "--sweep", "strength=1,2", "-o", "s{}.safetensors")
    assert_near(models.load("s2.safetensors"), baked(BASE, loras.deltas(SOUND), 2))


def test_extract_compares_whole_networks(sdbench):
    base = BASE | {MIDDLE_KEY: noise(0, 4, 4)}
    tuned = base | {MIDDLE_KEY: noise(1, 4, 4)}
    save(X, tuned), save(Y, {key: tensor for key, tensor in base.items() if key != KEY})
    for inputs in ((X, Y), (Y, X)):
        sdbench.fails("lora", "extract", *inputs, "--rank", 4, "-o", OUT, saying="fc1.weight is not in y.*--allow")
    got = sdbench.lora("extract", X, save(Y, {key: base[key] for key in base if UNET in key}), "--rank", 4)
    assert_near(loras.deltas(got), {MIDDLE: tuned[MIDDLE_KEY] - base[MIDDLE_KEY]}, 1e-5)


def test_normalize_measures_whole_networks(sdbench):
    save(MODEL, BASE), save(X, SOUND | FLAWS["absent layer"][0])
    sdbench.fails("lora", "normalize", X, "--base", MODEL, "-o", OUT, saying="layers_7_.*--allow partial")
    save(X, SOUND | loras.module(OTHER)), save(Y, {NAME: noise(0, 3, 20)})
    sdbench.fails("lora", "normalize", X, "--base", MODEL, "--probe", Y, "-o", OUT, saying=f"{OTHER}.*--allow partial")
    save(MODEL, {key: tensor for key, tensor in BASE.items() if UNET in key} | {MIDDLE_KEY: noise(0, 12, 20)})
    got = sdbench.lora("normalize", save(X, SOUND | loras.module(MIDDLE)), "--base", MODEL, "--target", 4)
    assert_near({NAME: loras.deltas(got)[NAME]}, {NAME: loras.deltas(SOUND)[NAME] / 4})


def test_a_text_of_only_must_match(sdbench):
    arguments = "sparsify", save(MODEL, BASE), "--sparsity", 0.5, "--only", "fc1", "--only", "fc3", "-o", OUT
    sdbench.fails(*arguments, saying="fc3 matches no.*--allow unused")


WRITERS = [
    "convert",
    "lora rescale --current 0.5",
    "lora prune --ratio 0.1",
    "lora normalize --max-norm 1000",
    "lora merge",
    "lora resize --rank 2",
    "lora convert --naming comfy --family sd1",
]


@pytest.mark.parametrize("job", WRITERS)
@pytest.mark.parametrize("kind", ["linear", "loha"])
@pytest.mark.parametrize("dtype, size", [("f8e4m3", 3e-4), ("f8e5m2", 3e-6), ("f16", 1e-8)])
def test_a_dtype_does_not_erase_a_lora(sdbench, job, kind, dtype, size):
    lora = loras.module(NAME, kind)
    sdbench.ok(*job.split(), save(X, lora), "--dtype", dtype, "-o", Y)
    small = {key: tensor * np.float32(size if tensor.ndim else 1) for key, tensor in lora.items()}
    arguments = *job.split(), save(X, small), "--dtype", dtype, "-o", OUT
    sdbench.fails(*arguments, saying=f"(?i)too small for {dtype[:2]}.*bf16 or f32.*--allow underflow")
    sdbench.ok(*arguments, "--allow", "underflow")


def test_extract_does_not_erase_a_small_difference(sdbench):
    save(MODEL, BASE | {KEY: np.zeros((12, 20), np.float32)}), save(X, BASE | {KEY: noise(1, 12, 20) / 1e7})
    sdbench.fails("lora", "extract", X, MODEL, "--rank", 4, "--dtype", "f8e4m3", "-o", OUT, saying="--allow underflow")


def test_modules_without_effect_may_round_to_0(sdbench):
    dead = {key: tensor / np.float32(1e10 if "up" in key else 1) for key, tensor in loras.module(OTHER).items()}
    untrained = loras.module(MIDDLE) | {MIDDLE + ".lora_up.weight": np.zeros((12, 3), np.float32)}
    got = sdbench.rescale(save(X, SOUND | dead | untrained), "--dtype", "f16")
    assert_near({NAME: loras.deltas(got)[NAME]}, loras.deltas(SOUND), 2e-3)


def test_fp8_spares_magnitudes_and_embeddings(sdbench):
    spared = {NAME + ".dora_scale": 3 + noise(0, 12, 1), "bundle_emb.cat.vector": noise(1, 8) / 1000}
    got = sdbench.lora("prune", save(X, SOUND | spared), "--ratio", 0.1, "--dtype", "f8e4m3")
    models.assert_same({name: got[name] for name in spared}, spared)

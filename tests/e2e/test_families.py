"""Telling families, and which block each tensor follows."""

import models
import numpy as np
import pytest
from models import UNET, A, B, as_text, assert_rounded, model, save

FAMILIES = ["sd1", "sd2", "sdxl", "sd3", "flux"]


def denoiser(tensors, prefix=UNET):
    return {prefix + name[len(UNET) :]: tensor for name, tensor in tensors.items() if name.startswith(UNET)}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_tensor_follows_its_block(sdbench, family):
    pair, alpha = [model(family, 0), model(family, 1)], models.random_weights(family, 0)
    got = sdbench.merge(save(A, pair[0]), save(B, pair[1]), "--alpha", as_text(alpha))
    assert_rounded(got, models.merged("weighted_sum", pair, alpha, family=family))
    assert sdbench.said == ""
    plan = sdbench.plan(A, B)
    assert (plan["family"], list(plan["alpha"])) == (family, models.block_names(family))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("prefix", [UNET, ""])
def test_a_denoiser_alone_keeps_its_family_and_names(sdbench, family, prefix):
    pair, alpha = [denoiser(model(family, seed)) for seed in (0, 1)], models.random_weights(family, 0)
    got = sdbench.merge(
        save(A, denoiser(pair[0], prefix)), save(B, denoiser(pair[1], prefix)), "--alpha", as_text(alpha)
    )
    assert_rounded(got, denoiser(models.merged("weighted_sum", pair, alpha, family=family), prefix))
    assert sdbench.plan(A, B)["family"] == family


@pytest.mark.parametrize("bare", [A, B])
def test_a_bare_unet_merges_with_a_checkpoint_into_a_checkpoint(sdbench, abc, bare):
    whole = abc[bare == A]
    save(bare, denoiser(abc[bare == B], ""))
    assert_rounded(sdbench.merge(A, B), whole | denoiser(models.merged("weighted_sum", abc[:2], 0.5)))


def test_stray_tensors_do_not_change_the_family(sdbench):
    leftovers = {name: tensor for name, tensor in model("sd1", 0).items() if name.startswith("cond_stage")}
    save(A, model("sdxl", 0) | leftovers | {UNET + "input_blocks.11.0.w": np.ones(1, np.float16)})
    assert sdbench.plan(A, save(B, model("sdxl", 1)), "--allow", "partial")["family"] == "sdxl"
    assert "follow BASE: 1" in sdbench.said


def test_names_that_fit_several_families_fit_any(sdbench):
    sdxl = model("sdxl", 0)
    save(A, {models.FIRST_CONV: sdxl[models.FIRST_CONV]})
    assert sdbench.plan(A, A)["family"] == "sd1"
    assert sdbench.plan(A, save(B, sdxl), "--allow", "partial")["family"] == "sdxl"


@pytest.mark.parametrize("other, label", [("sd2", "SD2"), ("sdxl", "SDXL"), ("sd3", "SD3"), ("flux", "Flux")])
def test_different_families_are_refused(sdbench, abc, other, label):
    sdbench.refuses(A, save(B, model(other, 0)), saying=f"a.safetensors is SD1, b.safetensors is {label}")


def test_an_unknown_model_has_a_block_per_layer(sdbench):
    names = ["embed.weight", "layer.0.w", "layer.2.ff.0.w", "layer.10.w", "out.weight"]
    save(A, {name: np.zeros(2, np.float32) for name in names})
    got = sdbench.merge(A, save(B, {name: np.ones(2, np.float32) for name in names}), "--alpha", "0.5,L02=0.25,L10=1")
    assert [got[name][0] for name in names] == [0.5, 0.5, 0.25, 1, 0.5]
    assert list(sdbench.plan(A, B)["alpha"]) == ["BASE", "L00", "L02", "L10"]


def test_layers_of_several_stacks_are_numbered_through(sdbench):
    save(A, {f"{stack}.{i}.w": np.zeros(1, np.float32) for stack in ("decoder", "encoder") for i in range(2)})
    assert "encoder.0" in next(
        line for line in sdbench.ok("merge", A, A, "-o", B, "--dry-run").splitlines() if "L02" in line
    )


def test_layers_past_the_limit_follow_base(sdbench):
    save(A, {f"layer.{i}.w": np.zeros(1, np.float32) for i in range(300)})
    assert len(sdbench.plan(A, A)["alpha"]) == 256 and "follow BASE: 45" in sdbench.said


def test_unrelated_models_and_loras_are_refused(sdbench):
    one = np.ones((2, 2), np.float16)
    sdbench.refuses(save(A, {"x": one}), save(B, {"y": one}), saying="nothing to merge")
    sdbench.refuses(save(A, {"lora_unet_x.lora_up.weight": one, "lora_unet_x.lora_down.weight": one}), A, saying="LoRA")

"""Every naming leads to the checkpoint's tensor, and so to the right family and block."""

import json
from pathlib import Path

import loras
import models
import numpy as np
import pytest
from loras import IN
from models import UNET, A, save

FAMILIES = ["sd1", "sd2", "sdxl", "sd3", "flux"]
KOHYA, PEFT = (".lora_down.weight", ".lora_up.weight"), (".lora_A.weight", ".lora_B.weight")


def write(names, suffixes=KOHYA, metadata=None, path=IN):
    """`names` is a list, or a map to each layer's rows and columns."""
    tensors = {}
    for name in names:
        rows, columns = names[name] if isinstance(names, dict) else (2, 2)
        tensors |= {
            name + suffixes[0]: np.ones((1, columns), np.float16),
            name + suffixes[1]: np.ones((rows, 1), np.float16),
        }
    return save(path, tensors, metadata)


def modules(sdbench, path=IN):
    report = sdbench.json("inspect", path)
    return report, {module["name"]: module for module in report["modules"]}


def flat(path):
    return path.replace(".", "_")


@pytest.mark.parametrize("family", FAMILIES)
def test_every_tensor_has_its_diffusers_names(sdbench, family):
    report = sdbench.json("inspect", save(A, models.model(family, 0)), "--tensors")
    got = {tensor["name"]: tensor["diffusers_names"] for tensor in report["tensors"]}
    known = {name: aliases for name, _, aliases in models.layout(family) if aliases}
    assert len(known) > 400 and {name: got[name] for name in known} == known


NAMINGS = {
    "diffusers": lambda owner, path, native: f"{owner}.{path}",
    "PEFT": lambda owner, path, native: f"base_model.model.{path}" if native else None,
    "bare": lambda owner, path, native: path if native else None,
    "LyCORIS": lambda owner, path, native: f"lycoris_{flat(path)}" if native else None,
    "kohya": lambda owner, path, native: f"lora_unet_{flat(path)}" if native else None,
    "OneTrainer": lambda owner, path, native: f"lora_transformer_{flat(path)}" if owner == "transformer" else None,
    "kohya native": lambda owner, path, native: native and f"lora_unet_{flat(native)}",
    "ComfyUI": lambda owner, path, native: native and f"diffusion_model.{native}",
}


@pytest.mark.parametrize(
    "family, naming", [(f, n) for f in FAMILIES for n in NAMINGS if n != "OneTrainer" or f in ("sd3", "flux")]
)
def test_every_layer_is_found(sdbench, family, naming):
    wanted, shapes = {}, {}
    for target, shape, aliases in models.layout(family):
        for alias in aliases:
            native = target.startswith(UNET) and target[len(UNET) :].rsplit(".", 1)[0]
            name = alias.endswith(".weight") and NAMINGS[naming](*alias[:-7].split(".", 1), native)
            if name:
                wanted[name], shapes[name] = target, (2, shape[1] if "attn2.to_k" in alias else 2)
    report, found = modules(sdbench, write(shapes))
    assert (report["kind"], report["family"]) == ("lora", family) and len(report["warnings"]) == (naming == "PEFT")
    assert {name: module["target"] for name, module in found.items()} == wanted
    assert all(module["block"] == models.block_of(module["target"], family) for module in found.values())


ATTENTION = "down_blocks.1.attentions.0.transformer_blocks.0.attn1"
LAYER = "text_model.encoder.layers.3"
IN04 = UNET + "input_blocks.4.1.transformer_blocks.0.attn1"
CLIP = "cond_stage_model.transformer." + LAYER


@pytest.mark.parametrize(
    "name, suffixes, target, naming",
    [
        (f"unet.{ATTENTION}.processor.to_q", ("_lora.down.weight", "_lora.up.weight"), f"{IN04}.to_q", "diffusers"),
        (f"{ATTENTION}.processor.to_out", ("_lora.down.weight", "_lora.up.weight"), f"{IN04}.to_out.0", "diffusers"),
        (
            f"text_encoder.{LAYER}.self_attn.to_q",
            ("_lora.down.weight", "_lora.up.weight"),
            f"{CLIP}.self_attn.q_proj",
            "diffusers",
        ),
        (f"unet.{ATTENTION}.to_k", (".lora.down.weight", ".lora.up.weight"), f"{IN04}.to_k", "diffusers"),
        (
            f"text_encoder.{LAYER}.mlp.fc1",
            (".lora_linear_layer.down.weight", ".lora_linear_layer.up.weight"),
            f"{CLIP}.mlp.fc1",
            "diffusers",
        ),
        (
            f"base_model.model.{ATTENTION}.to_v",
            (".lora_A.default.weight", ".lora_B.default.weight"),
            f"{IN04}.to_v",
            "PEFT",
        ),
        (f"text_encoders.clip_l.transformer.{LAYER}.mlp.fc2", (".lora_A", ".lora_B"), f"{CLIP}.mlp.fc2", "ComfyUI"),
        (f"lora_te_{flat(LAYER)}_self_attn_out_proj", KOHYA, f"{CLIP}.self_attn.out_proj", "kohya"),
        (
            "double_blocks.7.processor.qkv_lora2",
            (".down.weight", ".up.weight"),
            UNET + "double_blocks.7.txt_attn.qkv",
            "XLabs",
        ),
        (
            "double_blocks.7.processor.proj_lora1",
            (".down.weight", ".up.weight"),
            UNET + "double_blocks.7.img_attn.proj",
            "XLabs",
        ),
        (
            "single_blocks.7.processor.qkv_lora",
            (".down.weight", ".up.weight"),
            UNET + "single_blocks.7.linear1",
            "XLabs",
        ),
        (
            "single_blocks.7.processor.proj_lora",
            (".down.weight", ".up.weight"),
            UNET + "single_blocks.7.linear2",
            "XLabs",
        ),
    ],
)
def test_suffixes(sdbench, name, suffixes, target, naming):
    report, found = modules(sdbench, write([name], suffixes))
    assert (found[name]["target"], found[name]["rank"], report["naming"]) == (target + ".weight", 1, naming)


T5 = "encoder.block.2.layer.0.SelfAttention.q"
FLUX, SD3, XL = (
    "lora_unet_double_blocks_0_img_mlp_0",
    "lora_unet_joint_blocks_0_x_block_mlp_fc1",
    "lora_unet_label_emb_0_0",
)
OPEN_CLIP = "transformer.resblocks.3.attn.in_proj_weight"


@pytest.mark.parametrize(
    "companion, name, target, block, rows",
    [
        (
            FLUX,
            f"lora_te1_{flat(LAYER)}_mlp_fc1",
            f"text_encoders.clip_l.transformer.{LAYER}.mlp.fc1.weight",
            "CLIP",
            None,
        ),
        (FLUX, f"lora_te2_{flat(T5)}", f"text_encoders.t5xxl.transformer.{T5}.weight", "T5", None),
        (FLUX, f"lora_te3_{flat(T5)}", f"text_encoders.t5xxl.transformer.{T5}.weight", "T5", None),
        (
            SD3,
            f"lora_te2_{flat(LAYER)}_mlp_fc1",
            f"text_encoders.clip_g.transformer.{LAYER}.mlp.fc1.weight",
            "BASE",
            None,
        ),
        (SD3, f"text_encoders.t5xxl.transformer.{T5}", f"text_encoders.t5xxl.transformer.{T5}.weight", "BASE", None),
        (
            XL,
            f"lora_te1_{flat(LAYER)}_mlp_fc1",
            f"conditioner.embedders.0.transformer.{LAYER}.mlp.fc1.weight",
            "BASE",
            None,
        ),
        (XL, f"lora_te2_{flat(LAYER)}_self_attn_q_proj", f"conditioner.embedders.1.model.{OPEN_CLIP}", "BASE", [0, 5]),
        (
            XL,
            f"text_encoder_2.{LAYER}.self_attn.v_proj",
            f"conditioner.embedders.1.model.{OPEN_CLIP}",
            "BASE",
            [10, 15],
        ),
        (
            "lora_te_text_model_encoder_layers_22_mlp_fc1",
            f"lora_te_{flat(LAYER)}_self_attn_k_proj",
            f"cond_stage_model.model.{OPEN_CLIP}",
            "BASE",
            [5, 10],
        ),
        (
            FLUX,
            "transformer.transformer_blocks.2.attn.add_k_proj",
            UNET + "double_blocks.2.txt_attn.qkv.weight",
            "D02",
            [5, 10],
        ),
        (
            FLUX,
            "transformer.single_transformer_blocks.2.attn.to_v",
            UNET + "single_blocks.2.linear1.weight",
            "S02",
            [10, 15],
        ),
        (
            FLUX,
            "transformer.single_transformer_blocks.2.proj_mlp",
            UNET + "single_blocks.2.linear1.weight",
            "S02",
            [15, 35],
        ),
        (FLUX, "lora_unet_single_blocks_2_linear1", UNET + "single_blocks.2.linear1.weight", "S02", None),
        (
            SD3,
            "transformer.transformer_blocks.2.attn2.to_k",
            UNET + "joint_blocks.2.x_block.attn2.qkv.weight",
            "J02",
            [5, 10],
        ),
    ],
)
def test_text_encoders_and_fused_layers(sdbench, companion, name, target, block, rows):
    module = modules(sdbench, write({companion: (2, 2), name: (20 if "proj_mlp" in name else 5, 5)}))[1][name]
    assert (module["target"], module["block"], module.get("target_rows")) == (target, block, rows)


def test_layers_that_the_checkpoint_stores_differently(sdbench):
    last, other = (f"transformer.transformer_blocks.{i}.norm1_context.linear" for i in (23, 22))
    found = modules(sdbench, write({last: (8, 4), other: (24, 4), "transformer.norm_out.linear": (8, 4)}))[1]
    assert [module.get("target_layout") for module in found.values()] == ["halves_swapped", None, "halves_swapped"]
    assert (
        modules(sdbench, write([XL, "lora_te2_text_projection"]))[1]["lora_te2_text_projection"]["target_layout"]
        == "transposed"
    )


CROSS = "lora_unet_mid_block_attentions_0_transformer_blocks_0_attn2_to_k"
JOINT = "transformer.transformer_blocks.{}.attn.to_q"


@pytest.mark.parametrize(
    "layers, metadata, family",
    [
        ({CROSS: (2, 2)}, None, "sd1"),
        ({CROSS: (2, 1024)}, None, "sd2"),
        ({CROSS: (2, 2048)}, {"ss_base_model_version": "sd_1.5"}, "sdxl"),
        ({CROSS: (2, 2)}, {"modelspec.architecture": "stable-diffusion-xl-v1-base/lora"}, "sdxl"),
        ({CROSS: (2, 2)}, {"ss_v2": "True"}, "sd2"),
        ({"lora_unet_middle_block_1_proj_in": (2, 2)}, None, "sd2"),
        ({"lora_unet_middle_block_1_proj_in": (2, 2), CROSS: (2, 768)}, None, "sd1"),
        ({"lora_unet_input_blocks_4_1_transformer_blocks_0_attn1_to_q": (2, 2)}, None, "sd1"),
        ({"lora_unet_output_blocks_0_1_transformer_blocks_0_attn1_to_q": (2, 2)}, None, "sdxl"),
        ({JOINT.format(0): (2, 1536)}, None, "sd3"),
        ({JOINT.format(18): (2, 3072)}, None, "flux"),
        ({JOINT.format(0): (2, 2), JOINT.format(23): (2, 2)}, None, "sd3"),
        ({JOINT.format(0): (2, 3072), JOINT.format(59): (2, 3072)}, None, "unknown"),
        ({"diffusion_model.double_blocks.19.img_attn_qkv": (2, 2)}, None, "unknown"),
        ({f"transformer.transformer_blocks.0.attn{i}.to_q": (2, 2) for i in "12"}, None, "ltx2"),
        ({f"transformer.transformer_blocks.0.attn{i}.to_q": (1152, 1152) for i in "12"}, None, "unknown"),
        ({"diffusion_model.blocks.3.cross_attn.q": (2, 2)}, None, "wan"),
        ({"diffusion_model.blocks.3.mixer.q": (2, 2)}, None, "unknown"),
    ],
)
def test_family_from_few_modules(sdbench, layers, metadata, family):
    report = sdbench.json("inspect", write(layers, metadata=metadata))
    assert report["family"] == family and ("metadata says SD1" in sdbench.said) == ("sd_1.5" in str(metadata))


def test_an_unknown_family_has_a_block_for_each_layer(sdbench):
    found = modules(sdbench, write([f"lora_unet_blocks_{i}_mixer_q" for i in (0, 1, 11)] + ["lora_unet_head"]))[1]
    assert sorted(module["block"] for module in found.values()) == ["BASE", "L00", "L01", "L11"]


def test_an_unknown_layer_keeps_its_block(sdbench):
    found = modules(sdbench, write([FLUX, "lora_unet_single_blocks_9_novelty", "lora_unet_novelty"]))[1]
    assert [(module["block"], bool(module["target"])) for module in found.values()] == [
        ("D00", True),
        (None, False),
        ("S09", False),
    ]
    assert "2 modules with no match" in sdbench.said


@pytest.mark.parametrize(
    "count, early, index, layer",
    [
        (144, True, 4, "input_blocks.1.1.transformer_blocks.0.ff.net.0.proj"),
        (144, True, 6, "input_blocks.1.1.transformer_blocks.0.attn2.to_k"),
        (144, False, 5, "input_blocks.1.1.transformer_blocks.0.attn2.to_k"),
        (144, True, 54, "output_blocks.3.1.transformer_blocks.0.attn1.to_q"),
        (144, True, 143, "middle_block.1.transformer_blocks.0.attn2.to_out.0"),
        (128, False, 8, "input_blocks.2.1.transformer_blocks.0.attn1.to_q"),
        (224, False, 19, "input_blocks.1.0.emb_layers.1"),
        (224, False, 45, "input_blocks.4.0.skip_connection"),
        (224, False, 223, "middle_block.2.out_layers.3"),
        (100, False, 0, None),
    ],
)
def test_numbered_modules(sdbench, count, early, index, layer):
    layers = {f"unet:{i}": (16 if early and i % 9 == 4 else 2, 2) for i in range(count)} | {"text_encoder:13": (2, 2)}
    report, found = modules(sdbench, write(layers, (":down", ":up")))
    assert found[f"unet:{index}"]["target"] == (layer and f"{UNET}{layer}.weight")
    assert not layer or (report["family"], found["text_encoder:13"]["target"]) == (
        "sd1",
        f"{CLIP}.self_attn.v_proj.weight",
    )


PEFT_LAYERS = [f"base_model.model.{ATTENTION}.to_{x}" for x in "kqv"]


@pytest.mark.parametrize(
    "settings, alphas",
    [
        ({"lora_alpha": 8}, [8, 8, 8]),
        ({"lora_alpha": 8, "alpha_pattern": {"to_q": 2, "attn1.to_q": 3, "o_v": 4}}, [8, 2, 8]),
        ({"lora_alpha": 8, "alpha_pattern": {r"^down_blocks\.\d+\..*(?:to_k|to_v)": 2}}, [2, 8, 2]),
        ({"lora_alpha": 8, "alpha_pattern": None}, [8, 8, 8]),
    ],
)
@pytest.mark.parametrize("where", ["beside", "inside"])
def test_peft_alpha(sdbench, settings, alphas, where):
    Path("adapter_config.json").write_text(
        json.dumps(settings if where == "beside" else {"lora_alpha": 99}), "utf-8-sig"
    )
    metadata = {"lora_adapter_metadata": json.dumps(settings)} if where == "inside" else None
    report, found = modules(sdbench, write(PEFT_LAYERS, PEFT, metadata, "adapter_model.safetensors"))
    assert [module["alpha"] for module in found.values()] == alphas and report["warnings"] == []


def test_peft_settings_of_each_component_and_rslora(sdbench):
    settings = {"unet.lora_alpha": 6, "unet.use_rslora": True, "text_encoder.lora_alpha": 12}
    tensors = loras.module(f"unet.{ATTENTION}.to_q", alpha=None) | loras.module(
        f"text_encoder.{LAYER}.mlp.fc1", alpha=None
    )
    found = modules(sdbench, save(IN, tensors, {"lora_adapter_metadata": json.dumps(settings)}))[1]
    assert [module["scale"] for module in found.values()] == pytest.approx([12 / 3, 6 / 3**0.5])


def test_a_config_is_not_applied_to_the_wrong_lora(sdbench):
    Path("adapter_config.json").write_text('{"r": 1, "lora_alpha": 8}')
    assert sdbench.json("inspect", write([CROSS]))["alpha_range"] is None
    assert sdbench.json("inspect", write([JOINT.format(0)], PEFT))["alpha_range"] is None
    assert sdbench.json("inspect", write(PEFT_LAYERS, PEFT))["alpha_range"] == [8, 8] and "taken from" in sdbench.said
    Path("adapter_config.json").write_text('{"r": 4, "lora_alpha": 8}')
    assert sdbench.json("inspect", IN)["alpha_range"] is None and "another rank" in sdbench.said


@pytest.mark.parametrize(
    "text, saying",
    [
        ("{", "not valid JSON"),
        ('{"lora_alpha": 1, "alpha_pattern": {"a++++++++++++++++++++++++": 2}}', "not understood"),
        ('{"lora_alpha": "x"}', "not a number"),
        ('{"lora_alpha": 1, "alpha_pattern": {"(a{99}){99}": 2}}', "not understood"),
    ],
)
def test_an_unreadable_config_leaves_alpha_unknown(sdbench, text, saying):
    Path("adapter_config.json").write_text(text)
    sdbench.fails(
        "lora", "rescale", write(PEFT_LAYERS, PEFT), "-o", models.OUT, saying=f"adapter_config.json.*{saying}"
    )


@pytest.mark.parametrize("kind", ["loha", "whole lokr"])
def test_peft_calls_it_alpha_for_other_types(sdbench, kind):
    source = save("adapter_model.safetensors", loras.module(PEFT_LAYERS[0], kind, alpha=None))
    assert sdbench.json("inspect", source)["modules"][0]["scale"] == 1 and "scale 1 is assumed" in sdbench.said
    Path("adapter_config.json").write_text('{"r": 3, "alpha": 12}')
    assert sdbench.json("inspect", source)["modules"][0]["scale"] == 4


def test_kinds(sdbench):
    leftovers = models.model("sd1", 0) | loras.module(loras.MIDDLE)
    bundled = loras.module(loras.MIDDLE) | {
        f"bundle_emb.word{i}.string_to_param.*": np.ones(4, np.float16) for i in range(9)
    }
    other = {"encoder.down.weight": np.ones(2, np.float16), "norm.scale": np.ones(2, np.float16)}
    assert [sdbench.json("inspect", save(IN, t))["kind"] for t in (leftovers, bundled, other)] == [
        "checkpoint",
        "lora",
        "other",
    ]

"""For each family of transformers, a narrow model that diffusers built takes a LoRA alike there and in sdbench.

The UNets are in test_loras_in_diffusers.py.
"""

import copy
import json
from pathlib import Path

import diffusers
import layouts
import pytest
import safetensors.torch as files
import torch
from diffusers import loaders

HEADS = {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 2}
AXES = {"axes_dims_rope": (4, 6, 6)}
FLUX = HEADS | {"num_single_layers": 2, "joint_attention_dim": 24}

# Each family's class, its settings, and the class that loads its LoRAs.
MODELS = {
    "anima": (
        "CosmosTransformer3DModel",
        HEADS | {"text_embed_dim": 24, "adaln_lora_dim": 8, "extra_pos_embed_type": None},
        "Anima",
    ),
    "chroma": ("ChromaTransformer2DModel", FLUX | AXES | {"approximator_hidden_dim": 40}, "Flux"),
    "flux": ("FluxTransformer2DModel", FLUX | AXES | {"pooled_projection_dim": 12, "guidance_embeds": True}, "Flux"),
    "flux2": ("Flux2Transformer2DModel", FLUX | {"axes_dims_rope": (4, 4, 4, 4)}, "Flux2"),
    "flux3": ("Flux3Transformer2DModel", FLUX | {"axes_dims_rope": (4, 4, 4, 4), "flow_map": True}, "Flux3"),
    "krea2": (
        "Krea2Transformer2DModel",
        HEADS
        | AXES
        | {"num_key_value_heads": 1, "intermediate_size": 40, "text_hidden_dim": 24, "text_intermediate_size": 20}
        | {"text_num_attention_heads": 2, "text_num_key_value_heads": 2},
        "Krea2",
    ),
    "ltx2": (
        "LTX2VideoTransformer3DModel",
        HEADS
        | {"cross_attention_dim": 32, "caption_channels": 24, "audio_cross_attention_dim": 16}
        | {"audio_num_attention_heads": 2, "audio_attention_head_dim": 8, "gated_attn": True, "audio_gated_attn": True},
        "LTX2",
    ),
    "minimax_h3": (
        "MiniMaxH3Transformer3DModel",
        HEADS
        | {"hidden_size": 24, "ffn_dim": 40, "text_dim": 20, "rope_freq_dim": 2}
        | {"time_embed_hidden_dim": 24, "time_embed_dim": 12},
        "MiniMaxH3",
    ),
    "qwen_image": (
        "QwenImageTransformer2DModel",
        HEADS | AXES | {"joint_attention_dim": 24, "use_additional_t_cond": True},
        "QwenImage",
    ),
    "qwen_image21": ("QwenImage21Transformer2DModel", HEADS | AXES | {"context_in_dim": 24}, "QwenImage"),
    "sd3": (
        "SD3Transformer2DModel",
        HEADS
        | {"joint_attention_dim": 24, "caption_projection_dim": 32, "pooled_projection_dim": 12}
        | {"pos_embed_max_size": 4, "dual_attention_layers": (0,), "qk_norm": "rms_norm"},
        "SD3",
    ),
    "wan": (
        "WanTransformer3DModel",
        HEADS | {"text_dim": 24, "ffn_dim": 40, "image_dim": 20, "added_kv_proj_dim": 32, "pos_embed_seq_len": 4},
        "Wan",
    ),
    "z_image": (
        "ZImageTransformer2DModel",
        {"dim": 48, "n_layers": 2, "n_heads": 3, "n_kv_heads": 3, "cap_feat_dim": 24, "axes_dims": [4, 6, 6]},
        "ZImage",
    ),
}
X, Y, NATIVE = (f"{name}.safetensors" for name in ("x", "y", "native"))
every_family = pytest.mark.parametrize("family", MODELS)


def randomised(model):
    for parameter in model.requires_grad_(False).parameters():
        parameter.normal_(0, 0.1)
    return model


def save_pipeline(family):
    """Writes the folder `pipeline`, and returns its transformer."""
    torch.manual_seed(0)
    name, settings, _ = MODELS[family]
    components = {"transformer": getattr(diffusers, name)(**settings)}
    if family == "anima":
        sizes = {"source_dim": 16, "target_dim": 24, "model_dim": 24, "target_vocab_size": 10}
        components["text_conditioner"] = diffusers.AnimaTextConditioner(num_layers=1, num_attention_heads=2, **sizes)
    for folder, model in components.items():
        randomised(model).save_pretrained(Path("pipeline", folder))
    index = {folder: ["diffusers", type(model).__name__] for folder, model in components.items()}
    Path("pipeline/model_index.json").write_text(json.dumps({"_class_name": "Pipeline"} | index))
    return components["transformer"]


def save_lora(model):
    """On every linear layer in the numbered blocks."""
    tensors = {}
    for name, layer in model.named_modules():
        in_block = name.split(".")[0].endswith(("blocks", "layers", "_refiner")) and name[-1] != "."
        if in_block and isinstance(layer, torch.nn.Linear):
            tensors[f"transformer.{name}.lora_A.weight"] = torch.randn(2, layer.in_features) / 4
            tensors[f"transformer.{name}.lora_B.weight"] = torch.randn(layer.out_features, 2) / 4
    files.save_file(tensors, X)


def fused_by_diffusers(family, model, path):
    model = copy.deepcopy(model)
    tensors = getattr(loaders, MODELS[family][2] + "LoraLoaderMixin").lora_state_dict(files.load_file(path))
    model.load_lora_adapter(tensors, prefix="transformer")
    model.fuse_lora()
    model.unload_lora()
    return model.state_dict()


def assert_same_weights(got, wanted, tolerance=0.0):
    torch.testing.assert_close(dict(got), dict(wanted), rtol=0, atol=tolerance)


def test_no_family_is_left_out():
    assert sorted([*MODELS, "sd1", "sd2", "sdxl"]) == layouts.FAMILIES


@every_family
def test_a_lora_bakes_as_diffusers_fuses_it(sdbench, family):
    model = save_pipeline(family)
    save_lora(model)
    wanted = fused_by_diffusers(family, model, X)
    assert sum(not torch.equal(tensor, wanted[name]) for name, tensor in model.state_dict().items()) > 10
    sdbench("lora", "apply", "pipeline", X, "-o", "baked/")
    assert_same_weights(type(model).from_pretrained("baked/transformer").state_dict(), wanted, 1e-6)


@every_family
def test_diffusers_reads_the_single_file_of_a_folder(sdbench, family):
    model = save_pipeline(family)
    sdbench("convert", "pipeline", "-o", NATIVE)
    loaded = type(model).from_single_file(NATIVE, config="pipeline", subfolder="transformer", local_files_only=True)
    assert_same_weights(loaded.state_dict(), model.state_dict())


@every_family
@pytest.mark.parametrize("naming", ["kohya", "comfy"])
def test_diffusers_reads_a_lora_in_native_names(sdbench, family, naming):
    model = save_pipeline(family)
    save_lora(model)
    sdbench("lora", "convert", X, "--naming", naming, "--family", family, "-o", Y)
    assert_same_weights(fused_by_diffusers(family, model, Y), fused_by_diffusers(family, model, X), 1e-6)

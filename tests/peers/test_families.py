"""For each family of transformers, a narrow model that diffusers built takes a LoRA alike there and in sdbench.

The UNets are in test_loras_in_diffusers.py.
"""

import json
import re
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
        HEADS | {"text_dim": 24, "ffn_dim": 40, "image_dim": 20, "added_kv_proj_dim": 32},
        "Wan",
    ),
    "z_image": (
        "ZImageTransformer2DModel",
        {"dim": 48, "n_layers": 2, "n_heads": 3, "n_kv_heads": 3, "cap_feat_dim": 24, "axes_dims": [4, 6, 6]},
        "ZImage",
    ),
}
# Whose native names diffusers reads in a LoRA. It reads none for SD3, nor the fused layer of Qwen-Image 2.1.
KOHYA = ("chroma", "flux", "flux2", "minimax_h3", "qwen_image", "wan", "z_image")
AI_TOOLKIT = ("anima", "flux3", "krea2", "ltx2")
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


def save_lora(model, without="$^"):
    """On the linear layers in the numbered blocks."""
    tensors = {}
    for name, layer in model.named_modules():
        in_block = name.split(".")[0].endswith(("blocks", "layers", "_refiner"))
        if in_block and isinstance(layer, torch.nn.Linear) and not re.search(without, name):
            tensors[f"transformer.{name}.lora_A.weight"] = torch.randn(2, layer.in_features) / 4
            tensors[f"transformer.{name}.lora_B.weight"] = torch.randn(layer.out_features, 2) / 4
    files.save_file(tensors, X)


def fused_by_diffusers(family, model, path):
    """Changes the model."""
    tensors = getattr(loaders, MODELS[family][2] + "LoraLoaderMixin").lora_state_dict(files.load_file(path))
    model.load_lora_adapter(tensors, prefix="transformer")
    model.fuse_lora()
    model.unload_lora()
    return model.state_dict()


def assert_same_weights(got, wanted, tolerance=0.0):
    assert {name: tensor.shape for name, tensor in got.items()} == {name: t.shape for name, t in wanted.items()}
    assert [name for name in got if not (got[name] - wanted[name]).abs().max() <= tolerance] == []


def test_no_family_is_left_out():
    assert sorted([*MODELS, "sd1", "sd2", "sdxl"]) == layouts.FAMILIES


@every_family
def test_a_lora_bakes_as_diffusers_fuses_it(sdbench, family):
    model = save_pipeline(family)
    save_lora(model)
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    wanted = fused_by_diffusers(family, model, X)
    assert sum(not torch.equal(tensor, wanted[name]) for name, tensor in before.items()) > 10
    sdbench("lora", "apply", "pipeline", X, "-o", "baked/", "--no-sync")
    assert_same_weights(type(model).from_pretrained("baked/transformer").state_dict(), wanted, 1e-6)


@pytest.mark.parametrize("family", KOHYA + AI_TOOLKIT)
def test_so_does_a_lora_in_native_names(sdbench, family):
    model = save_pipeline(family)
    # diffusers cuts a LoRA for the single blocks' first layer at Flux's real width.
    save_lora(model, r"^single.*(to_[qkv]|proj_mlp)$" if family in ("flux", "chroma") else "$^")
    sdbench("lora", "convert", X, "--naming", "kohya" if family in KOHYA else "comfy", "--family", family, "-o", Y)
    if family in AI_TOOLKIT:
        ours, theirs = files.load_file(Y), {}
        for module in (name.removesuffix(".alpha") for name in ours if name.endswith(".alpha")):
            up, down = ours[module + ".lora_up.weight"], ours[module + ".lora_down.weight"]
            theirs[module + ".lora_B.weight"] = up * ours[module + ".alpha"] / len(down)
            theirs[module + ".lora_A.weight"] = down
        files.save_file(theirs, NATIVE)
    lora = Y if family in KOHYA else NATIVE
    wanted = fused_by_diffusers(family, model, lora)
    for path in (X, lora):
        sdbench("lora", "apply", "pipeline", path, "-o", "baked/", "--force", "--no-sync")
        assert_same_weights(files.load_file("baked/transformer/diffusion_pytorch_model.safetensors"), wanted, 1e-6)


@every_family
def test_diffusers_reads_the_single_file_of_a_folder(sdbench, family, monkeypatch):
    model, split = save_pipeline(family), torch.split
    sdbench("convert", "pipeline" if family == "anima" else "pipeline/transformer", "-o", NATIVE, "--no-sync")
    if family in ("flux", "chroma"):  # whose converters also assume the real width
        monkeypatch.setattr(torch, "split", lambda rows, sizes, dim: split(rows, [n * 32 // 3072 for n in sizes], dim))
    tensors = {name.removeprefix(layouts.DENOISER): tensor for name, tensor in files.load_file(NATIVE).items()}
    tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("llm_adapter.")}
    loaded = type(model).from_single_file(tensors, config="pipeline", subfolder="transformer", local_files_only=True)
    assert_same_weights(loaded.state_dict(), model.state_dict())

"""The files in data/families against the tables in data/layouts: every tensor, size and variant."""

import json
import re

import layouts
import models
import numpy as np
import pytest
from layouts import DENOISER, component, in_diffusers, narrow, save_pipeline
from models import A, B, assert_same, save

# Where each block's tensors start. A series takes its number from the name.
BLOCKS = {
    "anima": {"IN": "x_embedder|t_embed|pos_embedder", "TXT": "llm_adapter", "BLK#": "blocks", "OUT": "final_layer"},
    "chroma": {
        "IN": "img_in|txt_in|distilled_guidance_layer|nerf_",
        "D#": "double_blocks",
        "S#": "single_blocks",
        "OUT": "final_layer",
    },
    "flux2": {
        "IN": r"\w+_in\.",
        "MOD": r"\w+_stream_modulation",
        "D#": "double_blocks",
        "S#": "single_blocks",
        "OUT": "final_layer",
    },
    "flux3": {
        "IN": r"\w+_in\.",
        "MOD": r"\w+_stream_modulations",
        "IMG#": "content_mode_blocks.image",
        "REF#": "content_mode_blocks.image_cond",
        "TXT#": "txt_mode_blocks",
        "S#": "single_blocks",
        "OUT": "final_layer",
    },
    "krea2": {"IN": "first|tmlp|txtmlp|tproj", "TXT": "txtfusion", "BLK#": "blocks", "OUT": "last"},
    "ltx2": {
        "IN": "(audio_)?(patchify_proj|caption_projection)|keyframes",
        "TXT": r"\w+_embeddings_connector",
        "MOD": r"\w*adaln_single",
        "BLK#": "transformer_blocks",
        "OUT": "(audio_)?(scale_shift_table|proj_out)",
    },
    "minimax_h3": {
        "IN": r"\w+_patch_proj|condition_proj|time_embedder|rope|adaln_t_table",
        "TXT": "token_refiner",
        "BLK#": "blocks",
        "OUT": "final_layer",
    },
    "qwen_image": {
        "IN": "img_in|txt_|time_text_embed",
        "BLK#": "transformer_blocks",
        "OUT": "norm_out|proj_out",
    },
    "qwen_image21": {
        "IN": "img_in|txt_in|time_text_embed",
        "MOD": "modulation",
        "BLK#": "transformer_blocks",
        "OUT": "norm_out|proj_out",
    },
    "wan": {"IN": r"\w+_embedding|time_projection|img_emb", "BLK#": "blocks", "VACE#": "vace_blocks", "OUT": "head"},
    "z_image": {
        "IN": r"\w+_embedder|\w+_pad_token",
        "IMG#": "noise_refiner",
        "TXT#": "context_refiner",
        "BLK#": "layers",
        "OUT": "final_layer|norm_final",
    },
}


def block_of(family, name):
    if name.startswith("__"):
        return None  # a marker, which is never blended
    (block,) = [
        block.replace("#", found["number"].zfill(2)) if "#" in block else block
        for block, start in BLOCKS[family].items()
        if (found := re.match(start + r"\.(?P<number>\d+)\." * ("#" in block), name))
    ]
    return block


def variant(table, depths=(), sizes=(), without="$^", rename=("$^", ""), extra=()):
    """A denoiser's real shapes: its table's, with other depths of stacks and other lengths of axes."""
    shapes, depths, sizes = {}, dict(depths), dict(sizes)
    for name, shape, _ in layouts.layout(table):
        name = name.removeprefix(DENOISER)
        stack, number, *rest = [*name.split(".", 2), ""]
        names = [name]
        if stack in depths:
            names = [f"{stack}.{n}.{rest[0]}" for n in range(depths[stack] * (number == "0"))]
        for name in names:
            if not re.search(without, name):
                shapes[re.sub(*rename, name)] = [sizes.get(size, size) for size in shape]
    return shapes | dict(extra)


def klein(width, double, single):
    sizes = {6144 * n: width * n for n in (1, 2, 3, 4, 6, 9)}
    return variant("flux2", {"double_blocks": double, "single_blocks": single}, sizes, without="guidance_in")


def small_wan(width, inner, channels):
    return variant("wan", {"blocks": 30}, {5120: width, 6 * 5120: 6 * width, 13824: inner, 16: channels})


VARIANTS = {f"{family} as tabulated": lambda family=family: variant(family) for family in layouts.NEWER_FAMILIES} | {
    "anima of 40 blocks": lambda: variant("anima", {"blocks": 40}, extra={"pos_embedder.seq": [120]}),
    "anima of 52 blocks": lambda: variant("anima", {"blocks": 52}),
    "chroma Radiance": lambda: variant(
        "chroma",
        without="final_layer|img_in",
        extra={"img_in_patch.weight": [3072, 3, 16, 16], "nerf_blocks.0.param_generator.weight": [49152, 3072]},
    ),
    "chroma as ComfyUI saves it": lambda: variant("chroma", rename=(r"\.scale$", ".weight")),
    "flux2 klein 4B": lambda: klein(3072, 5, 20),
    "flux2 klein 9B": lambda: klein(4096, 8, 24),
    "flux3 not distilled": lambda: variant("flux3", without="ref_time_in"),
    "krea2 with unused layers": lambda: variant(
        "krea2", extra={f"last.{n}.weight": [6144] * 2 for n in ("up", "down")}
    ),
    "ltx2 2.0": lambda: variant(
        "ltx2",
        without=r"to_gate_logits|prompt_|1d_blocks\.[2-7]",
        extra={"caption_projection.linear_1.weight": [4096, 3840], "audio_caption_projection.linear_1.bias": [2048]},
    ),
    "ltx2 2.5": lambda: variant("ltx2", without=r"\.ff\..*bias", extra={"keyframes_abs_pos_embedding": [1, 4096]}),
    "minimax_h3 pruned": lambda: variant(
        "minimax_h3", sizes={2688: 8}, without="time_embedder", extra={"adaln_t_table": [1025, 8]}
    ),
    "qwen_image Edit 2511": lambda: variant("qwen_image", extra={"__index_timestep_zero__": [1]}),
    "qwen_image Layered": lambda: variant(
        "qwen_image", extra={"time_text_embed.addition_t_embedding.weight": [2, 3072]}
    ),
    "wan 1.3B": lambda: small_wan(1536, 8960, 16),
    "wan 5B": lambda: small_wan(3072, 14336, 48),
    "wan 2.1 I2V": lambda: variant("wan21_i2v"),
    "wan 2.2 I2V": lambda: variant("wan", sizes={16: 36}),
    "wan VACE": lambda: variant(
        "wan",
        extra={f"vace_blocks.{n}.after_proj.weight": [5120, 5120] for n in range(8)}
        | {"vace_patch_embedding.weight": [5120, 96, 1, 2, 2]},
    ),
    "z_image with a stray norm": lambda: variant("z_image", extra={"norm_final.weight": [3840]}),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_every_tensor_has_its_block(sdbench, name):
    family, shapes = name.split()[0], VARIANTS[name]()
    prefix = "net." if family == "anima" else ""
    report = sdbench.json("inspect", models.save_holes(A, {prefix + n: s for n, s in shapes.items()}), "--tensors")
    wanted = {name: block_of(family, name) for name in shapes}
    assert report["family"] == family
    assert {tensor["name"].removeprefix(prefix): tensor["block"] for tensor in report["tensors"]} == wanted


def names_in_diffusers(table, extra=(), without="$^"):
    names = component(in_diffusers(table, narrow(table, 0, depth=2)))
    return {name: t.shape for name, t in names.items() if not re.search(without, name)} | dict.fromkeys(extra, [2, 2])


NEAR_MISSES = {
    "Lumina 2": lambda: variant("z_image", {"layers": 26}, {3840: 2304}, without="pad_token"),
    "Cosmos Predict2": lambda: variant("anima", without="llm_adapter"),
    "Cosmos Predict2 in diffusers": lambda: names_in_diffusers("anima"),
    "LTX-Video": lambda: variant("ltx2", {"transformer_blocks": 2}, without="audio|av_ca|a2v|connector|prompt"),
    "HunyuanVideo in diffusers": lambda: names_in_diffusers("flux", ["x_embedder.proj.weight"], "^x_embedder"),
    "LongCat in diffusers": lambda: names_in_diffusers("flux", without="time_text_embed"),
    "Flux's ControlNet": lambda: names_in_diffusers("flux", ["controlnet_blocks.0.weight"], "^(norm|proj)_out"),
    "SD3's ControlNet": lambda: names_in_diffusers("sd3", ["controlnet_blocks.0.weight"], "^(norm|proj)_out"),
    "Qwen-Image's ControlNet": lambda: names_in_diffusers("qwen_image", ["controlnet_blocks.0.weight"]),
    "Wan's VACE module": lambda: variant("wan", {"blocks": 2}, without="^(?!blocks)", rename=("^", "vace_")),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_stay_unknown(sdbench, name):
    assert sdbench.json("inspect", models.save_holes(A, NEAR_MISSES[name]()))["family"] == "unknown"


# What a single file gains over a folder.
BUFFERS = {
    "sd1": {models.POSITION_IDS: np.arange(77)[None]},
    "sdxl": {"conditioner.embedders.0.transformer.text_model.embeddings.position_ids": np.arange(77)[None]},
    "minimax_h3": {DENOISER + "rope.inv_freq": np.float32(10000 ** -(np.arange(16) / 16))},
}
# The tables of text encoders and VAEs that a family's pipelines have, where its own table has none. They leave out
# the biases, and repeated layers after the first.
COMPONENTS = {
    "anima": ["qwen3", "wan_vae"],
    "flux2": ["mistral"],
    "krea2": ["qwen3_vl"],
    "ltx2": ["ltx2_vae", "ltx2_audio_vae", "ltx2_vocoder"],
    "qwen_image": ["qwen25_vl"],
    "wan": ["wan_5b_vae"],
    "wan21_i2v": ["wan_vae"],
}


def in_both_namings(table, seed):
    native, theirs = {}, {}
    for part in [table, *(f"components/{name}" for name in COMPONENTS.get(table, []))]:
        model = narrow(part, seed, depth=None if table == "sd3" else 2, shrink=128 if part == table else None)
        native |= {name: model[name] for name, _, aliases in layouts.layout(part) if aliases and name in model}
        theirs |= in_diffusers(part, model)
    return native, theirs


@pytest.mark.parametrize("table", [*layouts.FAMILIES, "wan21_i2v"])
def test_every_tensor_maps_both_ways(sdbench, table):
    (native, theirs), (other, their_other) = in_both_namings(table, 0), in_both_namings(table, 1)
    single = native | BUFFERS.get(table, {})
    alone = all(name.startswith(layouts.DENOISER) for name in single)
    assert_same(sdbench.convert(save_pipeline("folder", theirs)), layouts.bare(single) if alone else single)
    assert 'metadata "config"' in sdbench.said if table == "ltx2" else sdbench.said == ""
    vae = ["--vae", "b"] if table == "flux" else []  # which has no block for it
    sdbench.ok("merge", "folder", save(B, other), "--alpha", 1, *vae, "-o", "mix/", "--no-sync")
    assert_same(layouts.load_pipeline("mix"), their_other)


@pytest.mark.parametrize("family", [family for family in layouts.FAMILIES if family not in ("sd1", "sdxl")])
def test_each_family_has_a_small_demo(sdbench, family):
    """Those two are tested in full with the command line and the LoRAs."""
    outputs = sdbench.json("demo", ".", "--family", family, "--dry-run")["outputs"]
    assert len(outputs) == 8 and sum(output["size"] for output in outputs) < 125e6
    assert outputs[0]["tensor_count"] == len(layouts.layout(family))


def test_the_demos_loras_bake_into_its_checkpoints(sdbench):
    family = "z_image"
    paths = [output["path"] for output in sdbench.json("demo", ".", "--family", family, "--no-sync")["outputs"]]
    assert {json.loads(line)["family"] for line in sdbench.ok("inspect", *paths, "--json").splitlines()} == {family}
    sdbench.ok("lora", "apply", paths[1], *paths[3:], "-o", "out.safetensors", "--dry-run")
    assert sdbench.said == ""

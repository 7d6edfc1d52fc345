"""LoRAs of every type and naming, and their changes in float64, written without reference to the C code."""

import hashlib
import json
from pathlib import Path

import models
import numpy as np
import safetensors.numpy

IN = "in.safetensors"
MIDDLE = "lora_unet_mid_block_attentions_0_transformer_blocks_0_attn1_to_q"
ROWS, INPUTS, RANK, KERNEL = 12, 20, 3, (3, 3)
FLAT = INPUTS * 9

# For each type: what sdbench calls it, and the shapes of its tensors.
TYPES = {
    "linear": ("lora", {"lora_up.weight": (ROWS, RANK), "lora_down.weight": (RANK, INPUTS)}),
    "1x1": ("lora", {"lora_up.weight": (ROWS, RANK, 1, 1), "lora_down.weight": (RANK, INPUTS, 1, 1)}),
    "rank above size": ("lora", {"lora_up.weight": (2, RANK), "lora_down.weight": (RANK, INPUTS)}),
    "locon": ("locon", {"lora_up.weight": (ROWS, RANK, 1, 1), "lora_down.weight": (RANK, INPUTS, *KERNEL)}),
    "locon with mid": (
        "locon",
        {
            "lora_up.weight": (ROWS, RANK, 1, 1),
            "lora_down.weight": (RANK, INPUTS, 1, 1),
            "lora_mid.weight": (RANK, RANK, *KERNEL),
        },
    ),
    "scalar": ("lora", {"lora_up.weight": (ROWS, RANK), "lora_down.weight": (RANK, INPUTS), "scalar": ()}),
    "scale": ("lora", {"lora_up.weight": (ROWS, RANK), "lora_down.weight": (RANK, INPUTS), "scale": ()}),
    "with bias": ("lora", {"lora_up.weight": (ROWS, RANK), "lora_down.weight": (RANK, INPUTS), "diff_b": (ROWS,)}),
    "loha": ("loha", {f"hada_w{i}_{s}": (ROWS, RANK) if s == "a" else (RANK, FLAT) for i in "12" for s in "ab"}),
    "loha of full rank": (
        "loha",
        {f"hada_w{i}_{s}": (ROWS, 5) if s == "a" else (5, INPUTS) for i in "12" for s in "ab"},
    ),
    "tucker loha": (
        "loha",
        {f"hada_w{i}_{s}": (RANK, ROWS if s == "a" else INPUTS) for i in "12" for s in "ab"}
        | {f"hada_t{i}": (RANK, RANK, *KERNEL) for i in "12"},
    ),
    "lokr": ("lokr", {"lokr_w1": (3, 4), "lokr_w2_a": (4, 2), "lokr_w2_b": (2, 45)}),
    "lokr, first factorised": ("lokr", {"lokr_w1_a": (3, 2), "lokr_w1_b": (2, 4), "lokr_w2": (4, 5)}),
    "lokr, both factorised": (
        "lokr",
        {"lokr_w1_a": (3, 1), "lokr_w1_b": (1, 4), "lokr_w2_a": (4, 2), "lokr_w2_b": (2, 5)},
    ),
    "whole lokr": ("lokr", {"lokr_w1": (3, 4), "lokr_w2": (4, 5, *KERNEL)}),
    "tucker lokr": ("lokr", {"lokr_w1": (3, 4), "lokr_w2_a": (2, 4), "lokr_w2_b": (2, 5), "lokr_t2": (2, 2, *KERNEL)}),
    "full": ("full", {"diff": (ROWS, INPUTS, *KERNEL), "diff_b": (ROWS,)}),
    "norm": ("norm", {"w_norm": (ROWS,), "b_norm": (ROWS,)}),
}


def module(name, kind="linear", seed=0, alpha=1.5, dtype=np.float32):
    rng = np.random.default_rng([seed, len(name)])
    tensors = {f"{name}.{part}": np.asarray(rng.normal(size=shape), dtype) for part, shape in TYPES[kind][1].items()}
    return tensors if alpha is None else tensors | {f"{name}.alpha": np.asarray(alpha, dtype)}


def every_type(**options):
    """One module of each, all in layers of CLIP."""
    tensors = {}
    for i, kind in enumerate(TYPES):
        tensors |= module(f"lora_te_text_model_encoder_layers_{i // 2}_mlp_fc{i % 2 + 1}", kind, i, **options)
    return tensors


def by_block(family="sd1", **options):
    """One module in each block, under native names: the tensors, and each module's block."""
    blocks = {}
    for name, _, _ in models.layout(family):
        if name.startswith(models.UNET) and name.endswith(".weight"):
            blocks[models.block_of(name, family)] = "lora_unet_" + name[len(models.UNET) : -7].replace(".", "_")
    blocks[models.block_names(family)[0]] = f"lora_te{'' if family == 'sd1' else 1}_text_model_encoder_layers_0_mlp_fc1"
    tensors = {}
    for seed, name in enumerate(blocks.values()):
        tensors |= module(name, seed=seed, **options)
    return tensors, {name: block for block, name in blocks.items()}


def split(tensors):
    modules = {}
    for key, tensor in tensors.items():
        name, part = key.split(".")[:2]
        modules.setdefault(name, {})[part] = models.wide(tensor)
    return modules


def as_rows(tensor):
    return tensor.reshape(len(tensor), -1)


def delta(parts):
    def term(left, right, core):
        if core in parts:
            left = as_rows(parts[left]).T if core == "lora_mid" else parts[left]
            return as_rows(np.einsum("po,pqyx,qi->oiyx", left, parts[core], as_rows(parts[right])))
        return as_rows(parts[left]) @ as_rows(parts[right])

    if "lora_up" in parts:
        change, below = term("lora_up", "lora_down", "lora_mid"), ["lora_down"]
    elif "hada_w1_a" in parts:
        first, second = (term(f"hada_w{i}_a", f"hada_w{i}_b", f"hada_t{i}") for i in "12")
        change, below = first * second, ["hada_w1_b"]
    elif "diff" in parts or "w_norm" in parts:
        change, below = as_rows(parts.get("diff", parts.get("w_norm"))), []
    else:
        first, second = (
            as_rows(parts[f"lokr_w{i}"])
            if f"lokr_w{i}" in parts
            else term(f"lokr_w{i}_a", f"lokr_w{i}_b", f"lokr_t{i}")
            for i in "12"
        )
        change, below = np.kron(first, second), [name for name in ("lokr_w2_b", "lokr_w1_b") if name in parts]
    scale = parts["alpha"] / len(parts[below[0]]) if below and parts.get("alpha", 0) else 1
    return change * parts.get("scale", scale) * parts.get("scalar", 1)


def deltas(tensors):
    """Module name to its change, for kohya's names; a bias is under the name with "/bias"."""
    result = {}
    for name, parts in split(tensors).items():
        result[name] = delta(parts)
        result |= {f"{name}/bias": parts[bias] for bias in ("diff_b", "b_norm") if bias in parts}
    return result


def assert_scaled(got, original, factors, tolerance=2e-6):
    """`factors` is a number, or one for each module."""
    wanted = {}
    for name, change in deltas(original).items():
        factor = factors[name] if isinstance(factors, dict) else factors
        wanted |= {name: factor * change} if factor else {}
    got = deltas(got)
    assert got.keys() == wanted.keys()
    for name, change in wanted.items():
        assert abs(got[name] - change).max() <= tolerance * abs(change).max(), name


def hashes(path):
    """kohya's two, with the reference library writing the file that the legacy one is taken from."""
    raw = Path(path).read_bytes()
    end = 8 + int.from_bytes(raw[:8], "little")
    training = {
        key: value for key, value in json.loads(raw[8:end]).get("__metadata__", {}).items() if key.startswith("ss_")
    }
    imagined = safetensors.numpy.save(models.load(path), training)
    return hashlib.sha256(raw[end:]).hexdigest(), hashlib.sha256(imagined[0x100000:0x110000]).hexdigest()[:8]

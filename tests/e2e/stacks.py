"""Checkpoints with LoRAs that fit them, and what baking gives, in float64."""

import loras
import models
import numpy as np
from models import UNET

MODEL, X, Y = "model.safetensors", "x.safetensors", "y.safetensors"
CLIP = "cond_stage_model.transformer.text_model.encoder.layers."
HIDDEN = 6  # of the small Flux


def noise(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def target_of(module):
    """For the modules of loras.every_type()."""
    layer, _, which = module.removeprefix("lora_te_text_model_encoder_layers_").split("_")
    return f"{CLIP}{layer}.mlp.{which}.weight"


def model_for(lora):
    """An SD1 model with a layer for each such module, and for each a bias."""
    model = {UNET + "output_blocks.11.0.in_layers.0.weight": noise(0, 4)}
    for seed, (name, change) in enumerate(loras.deltas(lora).items()):
        if not name.endswith("/bias"):
            rows, columns = change.shape
            shape = (rows,) if columns == 1 else (rows, columns // 9, 3, 3) if columns % 9 == 0 else (rows, columns)
            model[target_of(name)] = noise(seed, *shape)
            model[target_of(name).replace("weight", "bias")] = noise(seed, rows)
    return model


def baked(model, deltas, factor=1, targets=target_of):
    result = {name: models.wide(tensor) for name, tensor in model.items()}
    for name, change in deltas.items():
        key = targets(name.removesuffix("/bias"))
        key = key.replace("weight", "bias") if name.endswith("/bias") else key
        result[key] = result[key] + factor * change.reshape(result[key].shape)
    return result


def plain(name, rows, columns, rank=2, seed=0, suffixes=(".lora_up.weight", ".lora_down.weight")):
    """Its tensors and its change."""
    up, down = noise([seed, len(name)], rows, rank), noise([seed, 1], rank, columns)
    return {name + suffixes[0]: up, name + suffixes[1]: down}, models.wide(up) @ down


def dora_change(weight, change, magnitude):
    weight = models.wide(weight)
    moved = weight + change.reshape(weight.shape)
    axes = tuple(axis for axis in range(weight.ndim) if axis != int(magnitude.shape[0] == 1))
    norm = np.sqrt((moved**2).sum(axes, keepdims=True)) + np.finfo(np.float32).eps
    return moved * magnitude.reshape(norm.shape) / norm - weight


def dora(kind, by_input):
    """A model, a DoRA for it, and its change."""
    name = "lora_te_text_model_encoder_layers_0_mlp_fc1"
    lora = loras.module(name, kind)
    model = model_for(lora)
    weight = model[target_of(name)]
    shape = [size if axis == by_input else 1 for axis, size in enumerate(weight.shape)]
    magnitude = 3 + abs(noise(5, *shape))
    change = dora_change(weight, loras.deltas(lora)[name], magnitude)
    return model, lora | {name + ".dora_scale": magnitude}, {name: loras.as_rows(change)}


def flux():
    """A small Flux, a LoRA for it under diffusers' names, and the baked model."""
    h, peft = HIDDEN, (".lora_B.weight", ".lora_A.weight")
    heights = {"double_blocks.0.img_attn.qkv": 3, "single_blocks.0.linear1": 7, "final_layer.adaLN_modulation.1": 2}
    model = {f"{UNET}{name}.weight": noise(parts, parts * h, h) for name, parts in heights.items()}
    qkv, linear1, final = wanted = [models.wide(tensor).copy() for tensor in model.values()]
    lora = {}
    for seed, (path, rows) in enumerate(
        {
            "transformer_blocks.0.attn.to_q": qkv[:h],
            "transformer_blocks.0.attn.to_v": qkv[2 * h :],
            "single_transformer_blocks.0.attn.to_k": linear1[h : 2 * h],
            "single_transformer_blocks.0.proj_mlp": linear1[3 * h :],
            "norm_out.linear": final,
        }.items()
    ):
        tensors, change = plain("transformer." + path, len(rows), h, seed=seed, suffixes=peft)
        lora |= tensors
        rows += np.roll(change, h, axis=0) if rows is final else change
    return model, lora, dict(zip(model, wanted, strict=True))


def zero_lowest(tensor, scores, share):
    result = tensor.copy()
    result.flat[np.argsort(scores, axis=None, kind="stable")[: int(tensor.size * share)]] = 0
    return result


def assert_near(got, wanted, tolerance=2e-6):
    assert got.keys() == wanted.keys()
    for name, tensor in wanted.items():
        assert got[name].shape == tensor.shape, name
        assert abs(models.wide(got[name]) - tensor).max() <= tolerance * abs(tensor).max(), name

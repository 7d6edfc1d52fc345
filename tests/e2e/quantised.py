"""Quantised files, made and decoded in numpy from the formats' descriptions, without reference to the C code."""

import functools
import json
import math
import re
import struct
from pathlib import Path

import layouts
import models
import numpy as np
from models import FP8, Raw, wide

# GGUF

PLAIN = {0: "f4", 1: "f2", 27: "i8"}
BF16, Q4_0, Q8_0, Q4_K, Q5_K, Q6_K = 30, 2, 8, 12, 13, 14
BLOCKS = {Q4_0: (32, 18), Q8_0: (32, 34), Q4_K: (256, 144), Q5_K: (256, 176), Q6_K: (256, 210)}
NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}


def text(value):
    value = value.encode() if isinstance(value, str) else value
    return struct.pack("<Q", len(value)) + value


def key_value(value):
    """Text, a count, a list of texts or of 32-bit integers, or the bytes of a type and its value."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str | int):
        return struct.pack("<I", 8) + text(value) if isinstance(value, str) else struct.pack("<II", 4, value)
    if isinstance(value[0], str):
        return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(text, value))
    return struct.pack(f"<IIQ{len(value)}i", 9, 5, len(value), *value)


def gguf_bytes(tensors, keys=None, version=3):
    """Each tensor is a type, a shape and bytes."""
    keys, data = keys or {}, b""
    alignment = keys.get("general.alignment") or 32
    header = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(keys))
    header += b"".join(text(name) + key_value(value) for name, value in keys.items())
    for name, (kind, shape, content) in tensors.items():
        header += text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, len(data))
        data += content + bytes(-len(content) % alignment)
    return header + bytes(-len(header) % alignment) + data


def save_gguf(path, tensors, keys=None):
    Path(path).write_bytes(gguf_bytes(tensors, keys))
    return path


def load_gguf(path):
    """The tensors, as gguf_bytes() takes them, and the keys."""
    content, place = Path(path).read_bytes(), 0

    def take(form):
        nonlocal place
        place += struct.calcsize("<" + form)
        return struct.unpack("<" + form, content[place - struct.calcsize("<" + form) : place])

    def value(kind):
        if kind == 9:
            kind, count = take("IQ")
            return [value(kind) for _ in range(count)]
        return take(f"{take('Q')[0]}s")[0].decode() if kind == 8 else take(NUMBERS[kind])[0]

    magic, version, count, key_count = take("4sIQQ")
    assert (magic, version) == (b"GGUF", 3)
    keys = {value(8): value(*take("I")) for _ in range(key_count)}
    listed = [(value(8), take(f"{take('I')[0]}Q")[::-1], *take("IQ")) for _ in range(count)]
    start, end, tensors = place + -place % 32, 0, {}
    for name, shape, kind, offset in listed:
        values, size = BLOCKS.get(kind) or (1, int(PLAIN.get(kind, "u2")[1]))
        assert offset == end and (shape or [1])[-1] % values == 0, "ggml takes tensors in order, and whole blocks"
        size *= math.prod(shape) // values
        tensors[name] = kind, shape, content[start + offset : start + offset + size]
        end += size + -size % 32
    assert len(content) == start + end and len(keys) == key_count
    return tensors, keys


def fields(blocks, offset, width, run, count):
    """Each block's fields of that many bits. A byte holds those of values that lie `run` apart."""
    index, share = np.arange(count), 8 // width
    stored = blocks[:, offset + index // (share * run) * run + index % run].astype(int)
    return stored >> width * (index // run % share) & (1 << width) - 1


def decode_blocks(kind, blocks):
    def half(offset):
        return blocks[:, offset : offset + 2].copy().view(np.float16).astype(float)

    if kind in (Q8_0, Q4_0):
        return half(0) * (blocks[:, 2:].view(np.int8) if kind == Q8_0 else fields(blocks, 2, 4, 16, 32) - 8)
    if kind == Q6_K:
        codes = fields(blocks, 0, 4, 64, 256) + 16 * fields(blocks, 128, 2, 32, 256) - 32
        return half(208) * blocks[:, 192:208].view(np.int8).repeat(16, axis=1) * codes
    first, second, third = np.split(blocks[:, 4:16].astype(int), 3, axis=1)
    scales = np.hstack([first & 63, (third & 15) + 16 * (first >> 6)]).repeat(32, axis=1)
    least = np.hstack([second & 63, (third >> 4) + 16 * (second >> 6)]).repeat(32, axis=1)
    codes = fields(blocks, 16 if kind == Q4_K else 48, 4, 32, 256)
    codes += 16 * fields(blocks, 16, 1, 32, 256) if kind == Q5_K else 0
    return half(0) * scales * codes - half(2) * least


def gguf_values(tensors, keys=None):
    result = {}
    for name, (kind, shape, content) in tensors.items():
        if kind in BLOCKS:
            values = decode_blocks(kind, np.frombuffer(content, np.uint8).reshape(-1, BLOCKS[kind][1]))
        else:
            values = wide(Raw("BF16", shape, content)) if kind == BF16 else np.frombuffer(content, PLAIN[kind])
        result[name] = wide(values).reshape((keys or {}).get("comfy.gguf.orig_shape." + name, shape))
    return result


def as_gguf(tensor, kind=Q8_0):
    """In blocks if it is a matrix that they fit."""
    if tensor.ndim != 2 or tensor.shape[1] % 32:
        return 0, tensor.shape, np.float32(tensor).tobytes()
    blocks = np.float32(tensor).reshape(-1, 32)
    scales = np.float16(abs(blocks).max(axis=1, keepdims=True) / (127 if kind == Q8_0 else 7))
    codes = np.rint(blocks / scales).clip(-127, 127).astype(np.int8).view(np.uint8)
    codes = codes if kind == Q8_0 else (codes[:, :16] + 8 & 15) | (codes[:, 16:] + 8 << 4)
    return kind, tensor.shape, np.hstack([scales.view(np.uint8), codes]).tobytes()


# safetensors

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
NF4_STATE = "weight.quant_state.bitsandbytes__nf4"


def marked(value):
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def raw(dtype, codes):
    return Raw(dtype, codes.shape, codes.astype(np.uint8).tobytes())


def codes_of(tensor):
    return np.frombuffer(Raw.of(tensor).data, np.uint8).reshape(tensor.shape)


def rotated(values, size):
    matrix = functools.reduce(np.kron, [0.5 - np.eye(4)[::-1]] * round(math.log(size, 4)))
    return (values.reshape(-1, size) @ matrix).reshape(values.shape)


def nibbles(codes, high_first):
    return np.stack([codes & 15, codes >> 4][:: -1 if high_first else 1], -1).reshape(len(codes), -1).astype(int)


def untiled(scales, rows, columns):
    height, width = scales.shape
    tiles = scales.reshape(height // 128, width // 4, 32, 4, 4).transpose(0, 3, 2, 1, 4)
    return tiles.reshape(height, width)[:rows, :columns]


def decode_nf4(layer):
    state, scales = json.loads(layer[NF4_STATE].tobytes()), layer["weight.absmax"]
    if "nested_blocksize" in state:
        outer = wide(layer["weight.nested_absmax"]).repeat(state["nested_blocksize"])[: scales.size]
        scales = layer["weight.nested_quant_map"][scales] * outer + state["nested_offset"]
    values = wide(layer["weight.quant_map"])[nibbles(layer["weight"], True).ravel()]
    return (values * scales.repeat(state["blocksize"])[: values.size]).reshape(state["shape"])


def decode_layer(layer, form):
    """`layer` has the tensors by their endings, and `form` is the declaration."""
    if NF4_STATE in layer:
        return decode_nf4(layer)
    kind, codes = form.get("format"), codes_of(layer["weight"])
    scale, rows = layer.get("weight_scale", layer.get("scale_weight")), len(codes)
    if "weight_scale_2" in layer:
        values, scales = E2M1[nibbles(codes, kind == "nvfp4")], FP8["F8_E4M3"][codes_of(scale)]
        scales = untiled(scales, rows, values.shape[1] // 16) if kind else scales
        values = values * scales.repeat(16, axis=1) * wide(layer["weight_scale_2"])
    elif kind == "mxfp8":
        exponents = untiled(codes_of(scale), rows, codes.shape[1] // 32).repeat(32, axis=1)
        values = wide(layer["weight"]) * 2.0 ** (exponents - 127.0)
    elif kind == "asym_w4a8_int8":
        steps = layer["weight_codebook"][nibbles(codes, False)] * wide(layer["weight_s_rel"]).repeat(16, axis=1)
        values = np.rint(np.float32(steps)).clip(-127, 127) * wide(layer["weight_s_channel"])[:, None]
    else:
        values = codes.view(np.int8) if kind == "int8_tensorwise" else wide(layer["weight"]) if kind != W4A4 else None
        values = (nibbles(codes, False) ^ 8) - 8 if values is None else values
        values = values * wide(scale).reshape(-1, 1)
    form = form | form.get("params", {})
    if form.get("convrot") or kind in (W4A4, "asym_w4a8_int8"):
        values = rotated(values, form.get("convrot_groupsize", 256))
    return values * wide(layer.get("pre_quant_scale", 1))


W4A4 = "convrot_w4a4"
COMPANION = r"\.(weight[._].*|scale_weight|scale_input|input_scale|pre_quant_scale|comfy_quant)$"


def layers_of(tensors):
    stems = {name[: found.start() + 1] for name in tensors if (found := re.search(COMPANION, name))}
    return {
        stem: {
            name.removeprefix(stem): tensor
            for name, tensor in tensors.items()
            if name.startswith(stem) and name != stem + "bias"
        }
        for stem in stems
    }


def load_values(path):
    """The weights of any quantised file that these tests know."""
    if str(path).endswith(".gguf"):
        return gguf_values(*load_gguf(path))
    tensors = models.load(path)
    header = json.loads(models.metadata(path).get("_quantization_metadata", "{}")).get("layers", {})
    decoded = {}
    for stem, layer in layers_of(tensors).items():
        own = json.loads(layer["comfy_quant"].tobytes()) if "comfy_quant" in layer else {}
        decoded[stem + "weight"] = decode_layer(layer, header.get(stem[:-1].removeprefix(models.UNET), own))
    plain = [name for name in tensors if name not in decoded and not re.search(COMPANION + "|scaled_fp8$", name)]
    return {name: wide(tensors[name]) for name in plain} | decoded


def random_layers(rng, rows=144, columns=256):
    """A layer in each form, with its declaration."""

    def codes(width=columns, most=256):
        return rng.integers(0, most, (rows, width), np.uint8)

    def scales(*shape):
        return np.float32(rng.uniform(0.5, 1.5, shape) / 256)

    def floats(dtype, *shape):
        return raw(
            dtype,
            rng.integers(0x28, 0x58, shape) + 128 * rng.integers(0, shape == (rows, columns), shape, endpoint=True),
        )

    fp8, int8, half = floats("F8_E4M3", rows, columns), raw("I8", codes()), columns // 2
    tiles, blocks = rows + -rows % 128, rows * columns // 64
    state = {"quant_type": "nf4", "blocksize": 64, "dtype": "bfloat16", "shape": [rows, columns]}
    nf4 = {"weight": codes(half).reshape(-1, 1), "weight.quant_map": np.float32(np.linspace(-1, 1, 16) ** 3)}
    nested = {
        "weight.absmax": rng.integers(0, 256, blocks, np.uint8),
        "weight.nested_absmax": scales(-(-blocks // 256)),
        "weight.nested_quant_map": np.float32(np.linspace(-1, 1, 256)),
        NF4_STATE: marked(state | {"nested_blocksize": 256, "nested_dtype": "float32", "nested_offset": 0.01}),
    }
    nvfp4 = {"weight": codes(half), "weight_scale_2": scales(), "input_scale": scales()}
    w4a8 = {"weight_s_rel": floats("F8_E4M3", rows, columns // 16), "weight_s_channel": scales(rows)}
    w4a8 |= {"weight": raw("I8", codes(half)), "weight_codebook": np.float32(np.linspace(-9, 9, 16))}
    int8_form, tiled = {"format": "int8_tensorwise"}, floats("F8_E4M3", tiles, -(-columns // 64) * 4)
    return {
        "fp8": ({"weight": fp8, "weight_scale": scales(), "input_scale": scales()}, {"format": "float8_e4m3fn"}),
        "e5m2": ({"weight": floats("F8_E5M2", rows, columns), "weight_scale": scales()}, {"format": "float8_e5m2"}),
        "old fp8": ({"weight": fp8, "scale_weight": scales(1), "scale_input": scales()}, None),
        "fp8 by rows": ({"weight": fp8, "weight_scale": scales(rows)}, None),
        "int8": ({"weight": int8, "weight_scale": scales()}, int8_form),
        "int8 rotated": ({"weight": int8, "weight_scale": scales(rows, 1)}, int8_form | {"convrot": True}),
        "int8 rotated by 64": (
            {"weight": int8, "weight_scale": scales(rows, 1), "pre_quant_scale": 256 * scales(columns)},
            int8_form | {"params": {"convrot": True, "convrot_groupsize": 64}},
        ),
        "mxfp8": (
            {"weight": fp8, "weight_scale": rng.integers(118, 121, (tiles, columns // 32), np.uint8)},
            {"format": "mxfp8"},
        ),
        "nvfp4": (nvfp4 | {"weight_scale": tiled}, {"format": "nvfp4"}),
        "modelopt": (nvfp4 | {"weight_scale": floats("F8_E4M3", rows, columns // 16)}, None),
        "w4a4": ({"weight": raw("I8", codes(half)), "weight_scale": scales(rows)}, {"format": W4A4}),
        "w4a8": (w4a8, {"format": "asym_w4a8_int8", "group_size": 16}),
        "nf4": (nf4 | {"weight.absmax": scales(blocks), NF4_STATE: marked(state)}, None),
        "nested nf4": (nf4 | nested, None),
    }


# Models


@functools.cache
def _small(table, seed, longest):
    rng, tensors = np.random.default_rng(seed), {}
    for name, shape, _ in layouts.layout(table, 1):
        if name.startswith(models.UNET) and not re.search(r"(double|single|transformer)_blocks\.(?!0\.)", name):
            sizes = [min(size, 24) for size in shape[:-1]] + [min(size, longest) for size in shape[-1:]]
            tensors[name] = np.float16(
                rng.standard_normal(sizes if len(shape) > 1 else sizes and [min(shape[0], 24)]) / 32
            )
    return tensors


def small(table="flux", seed=0, longest=256):
    """A denoiser in F16 whose matrices have few rows, but ones that are long enough for any block."""
    return dict(_small(table, seed, longest))


def error(got, wanted):
    """Of arrays, or of models over the names of the second."""
    if isinstance(wanted, dict):
        got, wanted = (np.concatenate([wide(model[name]).ravel() for name in wanted]) for model in (got, wanted))
    return np.linalg.norm(wide(got) - wide(wanted)) / np.linalg.norm(wide(wanted))

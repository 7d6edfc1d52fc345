"""GGUF as a container: both writers' conventions, damaged files, limits, and what an output holds."""

import re
import struct
from pathlib import Path

import layouts
import models
import numpy as np
import pytest
import quantised
from models import OUT, UNET, A, assert_same, bfloat, save
from quantised import BF16, Q4_0, Q4_K, Q8_0, as_gguf, gguf_bytes, gguf_values, load_gguf, save_gguf, small

IN, GGUF = "in.gguf", "out.gguf"
MATRIX = as_gguf(np.random.default_rng(0).normal(size=(4, 64)))
WHOLE = gguf_bytes({"v": MATRIX, "w": MATRIX}, {"general.architecture": "flux"})


def as_floats(values):
    return {name: np.float32(tensor) for name, tensor in values.items()}


def test_blocks_and_true_shapes_are_read(sdbench):
    rng = np.random.default_rng(1)
    tensors = {"q8": as_gguf(rng.normal(size=(3, 96))), "q4": as_gguf(rng.normal(size=(2, 256)), Q4_0)}
    tensors |= {"half": (1, (2, 1, 3, 1, 2), np.arange(12, dtype="f2").tobytes()), "one": (BF16, (), b"\x80\x3f")}
    keys = {"comfy.gguf.orig_shape.q4": [8, 4, 4, 4], "general.alignment": 128}
    assert_same(sdbench.convert(save_gguf(IN, tensors, keys), "--dtype", "f32"), as_floats(gguf_values(tensors, keys)))
    assert sdbench.said == ""
    listed = {tensor["name"]: tensor for tensor in sdbench.json("inspect", IN, "--tensors")["tensors"]}
    assert [listed["q4"][field] for field in ("dtype", "encoding", "shape")] == ["Q4_0", "q4_0", [8, 4, 4, 4]]


@pytest.mark.parametrize("family", ["wan", "z_image", "krea2", "sd3", "sdxl"])
def test_the_axes_that_ggml_loses_come_back(sdbench, family):
    """stable-diffusion.cpp writes no keys, drops leading ones, joins two of five axes, and makes some convolutions."""
    model, tensors = small(family, longest=32), {}
    for name, tensor in model.items():
        tensor = tensor.reshape(-1, *tensor.shape[2:]) if tensor.ndim == 5 else tensor
        tensor = tensor[..., None, None] if family == "sdxl" and re.search("proj_(in|out).weight", name) else tensor
        tensors[name] = as_gguf(tensor[0] if tensor.ndim > 1 and len(tensor) == 1 else tensor)
    assert any(tensors[name][1] != model[name].shape for name in model)
    assert sdbench.json("inspect", save_gguf(IN, tensors))["family"] == family
    assert {name: got.shape for name, got in sdbench.convert(IN).items()} == {n: t.shape for n, t in model.items()}


def test_where_ranks_differ_the_number_of_values_decides(sdbench):
    values = np.float32(np.arange(12).reshape(1, 3, 4))
    save_gguf(IN, {"layers.0.table": as_gguf(values[0])})
    assert_same(sdbench.merge(save(A, {"layers.0.table": 3 * values}), IN), {"layers.0.table": 2 * values})
    sdbench.refuses(save(A, {"layers.0.table": values.reshape(4, 3)}), IN, saying="different shapes: 4x3")


def counts(tensors, keys):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


@pytest.mark.parametrize(
    "content, saying",
    [
        (WHOLE[:-40], f"cut off: {len(WHOLE) - 16} bytes expected, {len(WHOLE) - 40} present; download it again"),
        (WHOLE[:80], "cut off inside its header"),
        (b"GGUF", "cut off inside its header"),
        (WHOLE[:24] + bytes(999), "runs into zeros; the download is incomplete"),
        (b"GGUF" + struct.pack(">IQQ", 3, 1, 1), "big-endian"),
        (gguf_bytes({}, version=4), "version 4; only 2 and 3"),
        (counts(200_001, 0), "200001 tensors, over the limit of 200,000"),
        (counts(0, 2**63), "keys, over the limit of 10,000"),
        (counts(0, 1) + struct.pack("<Q", 2**60), "over the limit of 32 MiB"),
        (gguf_bytes({}, {"k": struct.pack("<IIQ", 9, 10, 2**62)}), "over the limit of 32 MiB"),
        (gguf_bytes({}, {"k": struct.pack("<I", 9) + 20 * struct.pack("<IQ", 9, 1)}), "limit of 8 levels"),
        (gguf_bytes({}, {"k": struct.pack("<I", 13)}), "unknown type 13"),
        (gguf_bytes({}, {"general.alignment": 0}), "general.alignment: 0 is not from 1"),
        (gguf_bytes({"w" * 1025: MATRIX}), "limit of 1,024 bytes"),
        (gguf_bytes({b"\xff": MATRIX}), "not UTF-8"),
        (gguf_bytes({"w": (0, (1,) * 9, bytes(4))}), "9 dimensions, over the limit of 8"),
        (gguf_bytes({"w": (0, (2**40, 2**40), b"")}), "shape that is impossible"),
        (gguf_bytes({"w": (Q8_0, (32, 1), bytes(34))}), "impossible for Q8_0, 32x1"),
        (gguf_bytes({"w": (16, (256,), bytes(66))}), "w is quantised as IQ2_XXS"),
        (gguf_bytes({"w": (99, (1,), bytes(4))}), "unknown type 99"),
        (gguf_bytes({"w": MATRIX}, {"comfy.gguf.orig_shape.w": [5, 5]}), "true shape cannot be 5x5"),
        (WHOLE.replace(b"\0v", b"\0w"), "duplicate tensor name w"),
        (WHOLE.replace(struct.pack("<IQ", Q8_0, 288), struct.pack("<IQ", Q8_0, 32)), "offsets of v and w overlap"),
        (WHOLE.replace(struct.pack("<IQ", Q8_0, 288), struct.pack("<IQ", Q8_0, 2**63)), "out of range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_its_cause(sdbench, content, saying):
    Path(IN).write_bytes(content)
    sdbench.fails("convert", IN, "-o", OUT, saying=f"{IN}: .*{saying}")


def test_an_unfinished_download_of_full_length_is_refused(sdbench):
    content = gguf_bytes({name: as_gguf(tensor) for name, tensor in small().items()})
    Path(IN).write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    sdbench.fails("convert", IN, "-o", OUT, saying="all zero, as an unfinished download")


def test_keys_keep_their_types_and_leave_other_formats(sdbench):
    keys = {"general.architecture": "wan", "config": "a\0é", "words": ["x", "y"], "count": 7, "general.file_type": 1}
    save_gguf(IN, {name: as_gguf(tensor) for name, tensor in small().items()}, keys)
    sdbench.ok("convert", IN, "--quant", "keep", "--drop-meta", "sdbench*", "--set-meta", "by=me", "-o", GGUF)
    added = {"by": "me", "format": "pt", "general.file_type": 7, "general.quantization_version": 2}
    assert load_gguf(GGUF) == (load_gguf(IN)[0], keys | added)
    sdbench.convert(IN, "--drop-meta", "sdbench*")
    assert models.metadata(OUT) == {"config": "a\0é", "count": "7", "format": "pt"}


def test_bf16_is_widened_where_comfyui_would_not_decode_it(sdbench):
    model = {name: bfloat(tensor) for name, tensor in small("wan").items()}
    sdbench.ok("convert", save(A, model), "-o", GGUF)
    tensors, keys = load_gguf(GGUF)
    assert (keys["general.architecture"], keys["general.file_type"]) == ("wan", 32)
    assert_same(gguf_values(tensors), {name.removeprefix(UNET): models.wide(t) for name, t in model.items()})
    for name, (kind, shape, _) in tensors.items():
        assert kind == (BF16 if len(shape) == 2 and name.endswith(".weight") and np.prod(shape) > 1024 else 0), name


def test_only_a_unet_is_reshaped_for_its_blocks(sdbench):
    for family, kind, shape in ("sdxl", Q4_K, (30, 256)), ("flux", Q8_0, (24, 320)):
        model = small(family, longest=320)
        model = {name: t for name, t in model.items() if not re.search(r"(input|output)_blocks\.[1-35-8]", name)}
        sdbench.ok("convert", save(A, model), "--quant", "q4_k", "-o", GGUF, "--force", "--no-sync")
        tensors, keys = load_gguf(GGUF)
        name = next(name for name in tensors if name.endswith(("attn1.to_q.weight", "img_attn.proj.weight")))
        assert tensors[name][:2] == (kind, shape) and keys["general.architecture"] == family
        assert keys.get("comfy.gguf.orig_shape." + name) == ([24, 320] if kind == Q4_K else None)
        assert quantised.error(gguf_values(tensors, keys), layouts.bare(model)) < 0.074
        sdbench.ok("convert", GGUF, "--quant", "keep", "-o", IN, "--force", "--no-sync")
        assert load_gguf(IN)[0] == tensors


def test_a_whole_checkpoint_keeps_its_other_networks(sdbench):
    others = {"vae.decoder.conv_in.bias": np.ones(4, np.float16), "text_encoders.t5xxl.logit_scale": np.float16(1)}
    save(A, small() | others)
    sdbench.ok("convert", A, "--quant", "q8_0", "-o", GGUF)
    assert load_gguf(GGUF)[0].keys() == {*small(), *others} and "--denoiser-only" in sdbench.said
    sdbench.ok("convert", A, "--quant", "q8_0", "--denoiser-only", "-o", GGUF, "--force")
    assert load_gguf(GGUF)[0].keys() == layouts.bare(small()).keys() and sdbench.said == ""


@pytest.mark.parametrize(
    "name, tensor, saying",
    [("w" * 128, np.float32(1), "names of 1 to 127 bytes"), ("w", np.array([True]), "no type for w, which is BOOL")],
    ids=["name", "type"],
)
def test_what_gguf_cannot_hold_is_refused(sdbench, name, tensor, saying):
    sdbench.fails("convert", save(A, {name: tensor}), "-o", GGUF, saying=saying)

"""Quantised files against the formats' own code: the gguf package and comfy-kitchen."""

import json

import gguf
import numpy as np
import pytest
import torch
from comfy_kitchen.tensor import QuantizedTensor, get_layout_class
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file, save_file

LAYER = "double_blocks.0.img_mlp.0"
WEIGHT = LAYER + ".weight"
BLOCK_TYPES = "Q8_0 Q5_1 Q5_0 Q4_1 Q4_0 Q6_K Q5_K Q4_K Q3_K Q2_K IQ4_NL IQ4_XS".split()
# ComfyUI's name for each form, with comfy-kitchen's layout and its options.
LAYOUTS = {
    "int8_tensorwise": ("TensorWiseINT8Layout", {"is_weight": True, "per_channel": True, "convrot": True}),
    "float8_e4m3fn": ("TensorCoreFP8Layout", {}),
    "mxfp8": ("TensorCoreMXFP8Layout", {}),
    "nvfp4": ("TensorCoreNVFP4Layout", {}),
}


def weights(seed):
    return torch.randn(160, 512, generator=torch.Generator().manual_seed(seed)) / 32


def error(got, wanted):
    got, wanted = np.asarray(got, float), np.asarray(wanted, float)
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def read_gguf(path):
    (tensor,) = gguf.GGUFReader(path).tensors
    return gguf.dequantize(tensor.data, tensor.tensor_type), tensor.tensor_type.name


def read_comfy(path):
    tensors = load_file(path)
    form = json.loads(tensors[LAYER + ".comfy_quant"].numpy().tobytes())
    name, scale = LAYOUTS[form.pop("format")][0], tensors[LAYER + ".weight_scale"]
    if LAYER + ".weight_scale_2" in tensors:
        form, scale = {"block_scale": scale}, tensors[LAYER + ".weight_scale_2"]
    params = get_layout_class(name).Params(scale=scale, orig_dtype=torch.float32, orig_shape=(160, 512), **form)
    return QuantizedTensor(tensors[WEIGHT], name, params).dequantize()


def decoded(sdbench, path):
    sdbench("convert", path, "--dtype", "f32", "-o", "decoded.safetensors", "--force", "--no-sync")
    return load_file("decoded.safetensors")[WEIGHT]


def written_error(sdbench, *args):
    return json.loads(sdbench(*args, "--json", "--no-sync").stdout)["outputs"][0]["quant"]["error"]


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_each_block_type_is_read_and_written_as_gguf_reads_it(sdbench, name):
    """The bytes are random, but for the exponents of the scales."""
    values, size = gguf.GGML_QUANT_SIZES[Type[name]]
    rng = np.random.default_rng(0)
    blocks = rng.integers(0, 256, (160 * 512 // values, size), np.uint8)
    for place in {"Q6_K": [209], "Q3_K": [109], "Q2_K": [81, 83]}.get(name, [1, 3]):
        blocks[:, place] &= 0xAF
    writer = gguf.GGUFWriter("in.gguf", "flux")
    writer.add_tensor(WEIGHT, blocks.reshape(160, -1), raw_dtype=Type[name])
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    assert np.array_equal(decoded(sdbench, "in.gguf"), read_gguf("in.gguf")[0])

    save_file({WEIGHT: weights(1)}, "b.safetensors")
    reported = written_error(
        sdbench, "merge", "in.gguf", "b.safetensors", "--alpha", 1, "--quant", "keep", "-o", "out.gguf"
    )
    got, kind = read_gguf("out.gguf")
    assert kind == name and np.array_equal(decoded(sdbench, "out.gguf"), got)
    assert error(got, weights(1)) == pytest.approx(reported, rel=1e-3) and reported < 0.3


@pytest.mark.parametrize("quant, limit", [("int8", 0.008), ("fp8", 0.027)])
def test_comfy_kitchen_decodes_what_is_written(sdbench, quant, limit):
    save_file({WEIGHT: weights(0)}, "a.safetensors")
    reported = written_error(sdbench, "convert", "a.safetensors", "--quant", quant, "-o", "out.safetensors")
    assert error(read_comfy("out.safetensors"), weights(0)) == pytest.approx(reported, rel=1e-3) and reported < limit


@pytest.mark.parametrize("form", LAYOUTS)
def test_comfy_kitchens_layers_are_read_and_kept(sdbench, form):
    layout, options = LAYOUTS[form]
    theirs = QuantizedTensor.from_float(weights(0), layout, **options)
    declaration = json.dumps({"format": form} | ({"convrot": True} if options else {})).encode()
    tensors = {name: tensor.contiguous() for name, tensor in theirs.state_dict(WEIGHT).items()}
    save_file(tensors | {LAYER + ".comfy_quant": torch.tensor(list(declaration), dtype=torch.uint8)}, "a.safetensors")
    assert error(decoded(sdbench, "a.safetensors"), theirs.dequantize()) < 1e-6

    save_file({WEIGHT: weights(1)}, "b.safetensors")
    sdbench("merge", "a.safetensors", "b.safetensors", "--alpha", 1, "--quant", "keep", "-o", "out.safetensors")
    own = QuantizedTensor.from_float(weights(1), layout, **options).dequantize()
    assert error(read_comfy("out.safetensors"), weights(1)) < 1.03 * error(own, weights(1))

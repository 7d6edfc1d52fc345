"""PyTorch opens what sdbench writes, and sdbench what PyTorch does."""

import os

import pytest
import safetensors.torch as files
import torch

DTYPES = "float16 bfloat16 float32 float64 int8 uint8 int16 int32 int64 bool uint16 float8_e4m3fn float8_e5m2".split()


def assert_same(got, wanted):
    assert got.keys() == wanted.keys()
    for name, tensor in wanted.items():
        assert got[name].dtype == tensor.dtype and torch.equal(got[name].double(), tensor.detach().double()), name


def sample():
    torch.manual_seed(0)
    pool = torch.randn(64, 48, 3, 3)
    tensors = {name: (pool[0].abs() * 20).to(getattr(torch, name)) for name in DTYPES}
    tensors |= {"pool": pool, "part": pool[3:9, ::2], "turned": pool.transpose(0, 1), "scalar": pool[1, 2, 0, 0]}
    tensors |= {"last": pool.contiguous(memory_format=torch.channels_last), "wide": pool[0, 0, 0].expand(4, 3)}
    return tensors | {"empty": torch.zeros(0, 2), "parameter": torch.nn.Parameter(torch.ones(2))}


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_reading(sdbench, zipped, protocol):
    torch.save(
        {"state_dict": sample(), "epoch": 1}, "in.ckpt", pickle_protocol=protocol, _use_new_zipfile_serialization=zipped
    )
    assert sdbench("convert", "in.ckpt", "-o", "out.safetensors").stderr == ""
    assert_same(files.load_file("out.safetensors"), sample())


def test_a_whole_module(sdbench):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Sequential(torch.nn.BatchNorm2d(4)))
    torch.save(module, "in.pt")
    sdbench("convert", "in.pt", "-o", "out.pt")
    assert_same(torch.load("out.pt", weights_only=True), module.state_dict())


@pytest.mark.parametrize("mmap", [False, True])
def test_writing(sdbench, mmap):
    torch.save(sample(), "in.pt")
    sdbench("convert", "in.pt", "-o", "out.ckpt")
    assert_same(torch.load("out.ckpt", weights_only=True, mmap=mmap)["state_dict"], sample())


def test_past_four_gigabytes(sdbench):
    tensors = {"a": torch.arange(2**29 + 5), "b": torch.arange(3.0)}
    try:
        torch.save(tensors, "in.ckpt")
        sdbench("convert", "in.ckpt", "-o", "out.ckpt", "--no-sync")
        got = torch.load("out.ckpt", weights_only=True)["state_dict"]
        assert all(torch.equal(got[name], tensors[name]) for name in tensors)
    finally:
        for name in os.listdir():
            name.endswith(".ckpt") and os.unlink(name)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_rounding_to_fp8(sdbench, dtype):
    values = torch.arange(-(2**15), 2**15).to(torch.int16).view(torch.float16).float()
    values = values[values.abs() <= 464]
    files.save_file({"w": values}, "in.safetensors")
    sdbench("convert", "in.safetensors", "-o", "out.safetensors", "--dtype", dtype)
    assert_same(files.load_file("out.safetensors"), {"w": values.to(getattr(torch, dtype))})

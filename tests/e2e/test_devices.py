"""Every back end writes the same file, and an unusable GPU is explained."""

import json
import re
import subprocess
from pathlib import Path

import models
import numpy as np
import pytest
from conftest import HAS_PTX, needs_ptx, simulated_gpu
from models import BUILD, OUT, PROGRAM, A, B, C, save

RECIPES = [
    [A, B, "--alpha", "0.3"],
    [A, B, "--alpha", "0.0001", "--rounding", "stochastic"],
    [A, B, "-m", "weighted_subtraction", "--alpha", "1.5", "--dtype", "f16"],
    [A, B, C, "-m", "add_difference", "--alpha", "0.7", "--clip", "--dtype", "bf16"],
    [A, B, C, "-m", "triple_sum", "--alpha", "0.2", "--dtype", "f32"],
]


# Each is a device, its options and its environment. They share one reference, which is the slow part.
WITHOUT_A_CARD = [
    ("cpu", [], None),
    ("cpu", ["--threads", 1], None),
    ("cpu", ["--threads", 500], None),
    ("cuda", [], simulated_gpu()),
]


@pytest.mark.parametrize("where", ["CPU and simulated GPU", "GPU"])
def test_same_bytes_and_warnings_everywhere(sdbench, where):
    if where == "GPU":
        sdbench.need_gpu()
    rng = np.random.default_rng(0)
    for path in (A, B, C):
        wild = rng.integers(1 << 16, size=(2, 700_001), dtype=np.uint16)
        tame = {str(np.dtype(t)): rng.normal(size=600_011).astype(t) for t in (np.float16, np.float32, np.float64)}
        save(
            path,
            tame | {"wild": wild.view(np.float16), "bf": models.Raw("BF16", wild.shape, wild.tobytes())},
            padding=3,
        )
    for recipe in ([*recipe, "--allow", "non-finite"] for recipe in RECIPES):
        sdbench.merge(*recipe, "--device", "portable")
        wanted = Path(OUT).read_bytes(), sdbench.said
        for device, options, env in [("cuda", [], None)] if where == "GPU" else WITHOUT_A_CARD:
            sdbench.merge(*recipe, "--device", device, *options, env=env)
            assert (Path(OUT).read_bytes(), sdbench.said) == wanted and f"on {device}" in sdbench.out, (device, options)


@pytest.mark.parametrize(
    "env, saying",
    [
        (simulated_gpu("no-driver"), "no NVIDIA driver"),
        (simulated_gpu("old-driver"), "too old.*11.2"),
        (simulated_gpu("no-device"), "sees no GPU"),
        (simulated_gpu("old-card"), "capability 6.1"),
        (simulated_gpu("full"), "out of memory"),
        ({"SDBENCH_CUDA_MODULE": "/nowhere.so"}, "module is missing"),
        ({"SDBENCH_CUDA_MODULE": str(BUILD / "tests" / "stale-module.so")}, "another version"),
        ({"SDBENCH_CUDA_MODULE": __file__}, "cannot be loaded"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_gpu_is_explained(sdbench, abc, env, saying):
    sdbench.refuses(A, B, "--device", "cuda", saying=saying, env=env)
    report = sdbench.json("doctor", env=env)
    assert report["gpus"] == [] and report["gpu_problem"] in sdbench.ok("doctor", env=env)
    assert sdbench.json("merge", A, B, "-o", OUT, env=env)["device"] == "cpu"


def test_a_gpu_that_fails_midway_leaves_nothing(sdbench, abc):
    sdbench.refuses(A, B, "--device", "cuda", saying="during the job", env=simulated_gpu("mid-job"))
    sdbench.refuses(A, B, "--device", "cuda:1", saying="no GPU 1", env=simulated_gpu())


@pytest.mark.parametrize(
    "fault, saying, job",
    [
        ("miscounts", r"other results.*\(clip, F16 to F16\)", []),
        ("bad-roots", r"other results.*\(euclidean, ", []),
        ("stream:1", "launch failure", []),
        ("bad-products", "other products", ["--rebasin", 1]),
        ("tf32", "other products", ["--rebasin", 1]),
        ("bad-transforms", "wrong Fourier", [C, "-m", "distribution_crossover"]),
    ],
)
def test_doctor_fails_on_a_gpu_that_computes_wrongly(sdbench, abc, fault, saying, job):
    env = simulated_gpu(fault)
    sdbench.fails("doctor", saying=f"cuda:0: .*{saying}", env=env)
    assert re.search(saying, sdbench.out) and "--gpu-check" in sdbench.said
    assert sdbench.run("doctor", "--json", env=env) == 1
    report = json.loads(sdbench.out)
    assert report["gpus"] == [] and re.search(saying, report["gpu_problem"])
    assert report["faults"] == [f"cuda:0: {report['gpu_problem']}"]
    sdbench.refuses(A, B, *job, "--device", "cuda", saying=saying, env=env)
    assert sdbench.json("merge", A, B, *job, "-o", OUT, env=env)["device"] == "cpu"


@pytest.mark.parametrize("fault, library", [("no-cublas", "cuBLAS"), ("no-cufft", "cuFFT")])
def test_doctor_names_a_missing_library_and_passes(sdbench, fault, library):
    assert f"{library} is not installed" in sdbench.ok("doctor", env=simulated_gpu(fault))
    report = sdbench.json("doctor", env=simulated_gpu(fault))
    assert report["gpus"] == ["cuda:0"] and report["faults"] == []


@needs_ptx
def test_a_card_with_no_room_for_cublas_is_full_and_not_faulty(sdbench):
    assert "cuBLAS failed: out of memory" in sdbench.ok("doctor", env=simulated_gpu(PTX_MEMORY_MB=6))


def test_doctor_says_what_was_built_and_found(sdbench):
    report = sdbench.json("doctor", env={"SDBENCH_CUDA_MODULE": "", "CUDA_VISIBLE_DEVICES": ""})
    assert report["cuda_module"] == (str((BUILD / "sdbench-cuda.so").resolve()) if HAS_PTX else "none")
    assert report["cuda_build"].startswith("nvcc" if HAS_PTX else "none")
    assert all(report[part].endswith("test passed") for part in ("cpu", "blas", "fftw"))
    assert report["gpus"] == report["faults"] == []
    assert re.search("NVIDIA driver" if HAS_PTX else "built without CUDA", report["gpu_problem"])
    report = sdbench.json("doctor", env=simulated_gpu())
    assert report["gpus"] == ["cuda:0"] and "gpu_problem" not in report


def test_the_executable_links_no_nvidia_library():
    libraries = subprocess.run(["ldd", PROGRAM], capture_output=True, text=True, check=True).stdout
    assert "libc.so" in libraries and "libcud" not in libraries and "libnv" not in libraries

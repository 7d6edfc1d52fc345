"""Markers, the noise schedule and the config come from the side with the greater share of the denoiser."""

from pathlib import Path

import models
import numpy as np
import pytest
from models import OUT, A, B, C, save

V_CONFIG = 'model:\n  params:\n    parameterization: "v"\n'
MARKERS = {"v_pred": np.zeros(0, np.float32), "ztsnr": np.zeros(0, np.float32)}


@pytest.mark.parametrize(
    "marked, options, wanted",
    [
        ("a", "--alpha 0.5", True),
        ("b", "--alpha 0.5", False),
        ("a", "--alpha 0.51", False),
        ("b", "--alpha 1,BASE=0", True),
        ("b", "--alpha 0,BASE=1", False),
        ("b", "--alpha 0 --rule ::0.8", True),
        ("b", "-m slerp --alpha 0.8", True),
        ("bc", "-m add_difference --alpha 1", False),
        ("a", "-m add_difference --alpha 1", True),
        ("b", "-m add_difference --alpha 1", True),
        ("b", "-m add_difference --alpha 0.3", False),
        ("bc", "-m triple_sum --alpha 0.3 --beta 0.3", True),
        ("c", "-m ties_add_difference --alpha 0.2", True),
    ],
)
def test_all_follow_the_denoiser(sdbench, abc, marked, options, wanted):
    for letter, path, tensors in zip("abc", (A, B, C), abc, strict=True):
        v = letter in marked
        schedule = {"alphas_cumprod": np.float32([0.9, 0 if v else 0.1])}
        save(path, tensors | schedule | (MARKERS if v else {}), {"modelspec.prediction_type": "v" if v else "epsilon"})
        if v:
            Path(letter + ".yaml").write_text(V_CONFIG)
    inputs = [A, B, C] if "difference" in options or "triple" in options else [A, B]
    got = sdbench.merge(*inputs, *options.split())
    assert ["v_pred" in got, "ztsnr" in got, got["alphas_cumprod"][1] == 0, Path("out.yaml").exists()] == [wanted] * 4
    assert models.metadata(OUT)["modelspec.prediction_type"] == ("v" if wanted else "epsilon")
    assert "disagree" in sdbench.said


def test_a_lesser_difference_does_not_split_a_side(sdbench, abc):
    save(A, abc[0] | {"v_pred": MARKERS["v_pred"]})
    save(B, abc[1] | MARKERS)
    got = sdbench.merge(A, B, C, "-m", "triple_sum", "--alpha", 0.35, "--beta", 0.4)
    assert "v_pred" in got and "ztsnr" in got
    save(B, abc[1])
    Path("b.yaml").write_text("model: plain")
    assert "v_pred" in sdbench.merge(A, B, C, "-m", "add_difference", "--alpha", 1.1)


def test_a_namesake_keeps_its_meaning(sdbench, abc):
    Path("b.yaml").write_text(V_CONFIG)
    sdbench.fails("convert", B, "-o", "a.ckpt", "--force", saying="a.safetensors and the output need different")
    sdbench.fails("merge", A, B, "-o", "b.ckpt", "--force", saying="b.safetensors and the output need different")
    Path("c.yaml").write_text("its own")
    sdbench.ok("convert", B, "-o", "c.ckpt", "--force")
    assert (Path("c.yaml").read_text(), Path("c.yaml.old").read_text()) == (V_CONFIG, "its own")


def test_each_output_of_a_sweep_has_its_own(sdbench, abc):
    Path("b.yaml").write_text(V_CONFIG)
    sdbench.ok("merge", A, B, "--sweep", "alpha=0.2,0.8", "-o", "m{}.safetensors")
    assert [path.name for path in Path().glob("m*.yaml")] == ["m0.8.yaml"]


@pytest.mark.parametrize("job", [["merge", A, B], ["convert", A]])
def test_another_models_config_is_not_adopted(sdbench, abc, job):
    Path("out.yaml").write_text(V_CONFIG)
    sdbench.fails(*job, "-o", OUT, saying="out.yaml exists.*--force")
    sdbench.ok(*job, "-o", OUT, "--force")
    assert not Path("out.yaml").exists() and Path("out.yaml.old").read_text() == V_CONFIG
    Path("out.yaml").write_text("second")
    sdbench.ok(*job, "-o", OUT, "--force")
    assert [Path(f"out.yaml.old{number}").read_text() for number in ("", 2)] == [V_CONFIG, "second"]


def test_a_conversion_beside_its_input_shares_the_config(sdbench, abc):
    Path("a.yaml").write_text(V_CONFIG)
    sdbench.ok("convert", A, "-o", "a.ckpt")
    assert sdbench.said == "" and Path("a.yaml").read_text() == V_CONFIG

"""sdbench run on ai-toolkit's rescale jobs."""

import json
import os
from pathlib import Path

import loras
import models
import numpy as np
import pytest
from loras import IN, MIDDLE, assert_scaled
from models import OUT, metadata, save

JOB = f"""---
job: mod
config:
  name: soft_v2
  process:
    - type: rescale_lora  # a comment
      input_path: "{IN}"
      output_path: {OUT}
      current_weight: 6.0
      target_weight: 1.5
"""
PROCESS = {"type": "rescale_lora", "input_path": IN, "output_path": OUT, "current_weight": 6, "target_weight": 1.5}


@pytest.fixture(autouse=True)
def lora():
    tensors = loras.module(MIDDLE)
    save(IN, tensors, {"ss_epoch": "3"})
    return tensors


def job(text, name="job.yaml", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


def json_job(*processes, **rest):
    return job(
        json.dumps({"job": "mod", "config": {"name": "soft_v2", "process": processes}} | rest, indent="\t"), "job.json"
    )


@pytest.mark.parametrize(
    "text, encoding",
    [
        (JOB, "utf-8"),
        (JOB.replace("\n", "\r\n"), "utf-8-sig"),
        (JOB.replace("  process:", "  device: cpu\n  process:") + "      name: first\n      device: cuda:0\n", "utf-8"),
        (JOB.replace("job:", "shared:\n  weight: &weight 6\njob:").replace("6.0", "*weight"), "utf-8"),
        (JOB.replace("6.0", "'6'").replace("1.5", "15e-1") + "...\n---\n", "utf-8"),
        (JOB.replace("6.0", "+6.").replace("1.5", "1,5") + "      save_dtype:\n      replace_meta: no\n", "utf-8"),
        (
            JOB.replace("job:", "usual: &usual {current_weight: 6, target_weight: 9}\njob:").replace(
                "current_weight: 6.0", "<<: *usual"
            ),
            "utf-8",
        ),
        (JOB.replace(OUT, "${STEM}.safetensors") + "# ${UNSET}\n", "utf-8"),
    ],
)
def test_a_job_however_it_is_saved(sdbench, lora, text, encoding):
    sdbench.ok("run", job(text, encoding=encoding), env={"STEM": "out"})
    got = models.load(OUT)
    assert_scaled(got, lora, 4, 2e-3)
    assert {tensor.dtype for tensor in got.values()} == {np.dtype(np.float16)} and metadata(OUT)["ss_epoch"] == "3"


def test_replaced_metadata(sdbench):
    meta = 'meta:\n  name: "[name]"\n  version: 1.0\n  public: yes\n'
    meta += '  trigger_words: [soft, "[name]"]\n  creator: {name: 水}\n'
    sdbench.ok("run", job(JOB + "      replace_meta: true\n" + meta + "  sshs_model_hash: stale\n"))
    written = metadata(OUT)
    assert [written[key] for key in ("name", "version", "public", "ss_base_model_version")] == [
        "soft_v2",
        "1.0",
        "true",
        "sd_1.5",
    ]
    assert [json.loads(written[key]) for key in ("trigger_words", "creator")] == [["soft", "soft_v2"], {"name": "水"}]
    assert "ss_epoch" not in written and written["sshs_model_hash"] == loras.hashes(OUT)[0]
    sdbench.ok("run", "job.yaml", "--force", "--drop-meta", "creat*")
    assert "水" not in str(metadata(OUT)) and "version" in metadata(OUT)


@pytest.mark.parametrize("flag, version, v2", [("is_xl", "sdxl_1.0", None), ("is_v2", "sd_2.1", "true")])
def test_a_json_job(sdbench, lora, flag, version, v2):
    process = PROCESS | {"replace_meta": True, flag: True, "scale_target": "alpha", "save_dtype": "float"}
    sdbench.ok("run", json_job(process, meta={"note": "🎨"}))
    models.assert_same(models.load(OUT), lora | {f"{MIDDLE}.alpha": np.float32(6)})
    assert [metadata(OUT).get(key) for key in ("ss_base_model_version", "ss_v2", "note")] == [version, v2, "🎨"]


def test_processes_run_in_order_into_new_folders(sdbench, lora):
    first = PROCESS | {"output_path": "a/b/[name].safetensors"}
    sdbench.ok("run", json_job(first, PROCESS | {"input_path": "a/b/soft_v2.safetensors"}))
    assert_scaled(models.load(OUT), lora, 16, 2e-3)


def test_nothing_is_replaced_without_force(sdbench, lora):
    Path(OUT).write_text("mine")
    sdbench.fails("run", job(JOB), saying="exists; use --force")
    in_place = job(JOB.replace(OUT, "./" + IN))
    sdbench.fails("run", in_place, saying="exists; use --force")
    sdbench.ok("run", in_place, "--force")
    assert_scaled(models.load(IN), lora, 4, 2e-3)


def test_the_command_line_overrules_the_job(sdbench, lora):
    assert sdbench.json("run", job(JOB), "--dry-run")["outputs"][0]["path"] == OUT and not os.path.exists(OUT)
    sdbench.ok("run", "job.yaml", "-o", "other.safetensors", "--dtype", "f32")
    assert_scaled(models.load("other.safetensors"), lora, 4)
    sdbench.fails("run", "job.yaml", "job.yaml", "-o", OUT, saying="2 jobs", status=2)


@pytest.mark.parametrize(
    "line", ["      scale_taget: alpha", "  save_dtype: float", "save_dtype: float", "  meta: {}", "      force: true"]
)
def test_a_misspelt_or_misplaced_key_is_refused(sdbench, lora, line):
    key = line.split(":")[0].strip()
    sdbench.fails("run", job(JOB + line), saying=f'"{key}" is misspelt or misplaced.*--allow unknown-key')
    sdbench.ok("run", "job.yaml", "--allow", "unknown-key")
    assert key in sdbench.said
    assert_scaled(models.load(OUT), lora, 4, 2e-3)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named(sdbench, encoding):
    sdbench.fails("run", job(JOB + "# café", encoding=encoding), saying="job.yaml: line .* save the file as UTF-8")


LAUGHS = "".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}' if i else 'x'] * 9)}]\n" for i in range(12))


@pytest.mark.parametrize(
    "text, saying",
    [
        ("", "empty"),
        ("- a\n- b\n", "not an ai-toolkit job"),
        (JOB.replace("job: mod", "job: extension"), 'job is "extension"'),
        (JOB.replace("rescale_lora", "sd_trainer"), 'process 1: its type is "sd_trainer"'),
        (JOB.replace("  name: soft_v2\n", ""), "config: name is missing"),
        (JOB.replace("- type", "  type"), "process list"),
        (JOB.replace("current_weight", "curent_weight"), "curent_weight.*takes.*current_weight"),
        (JOB.replace("current_weight", "# current_weight"), "current_weight is missing"),
        (JOB.replace("1.5", "0"), "target_weight: a target of 0"),
        (JOB.replace("6.0", ".nan"), "current_weight.*not a finite number"),
        (JOB + "      current_weight: 7\n", "current_weight is given twice"),
        (JOB + "      save_dtype: 8bit\n", "save_dtype.*not one of"),
        (JOB + "      replace_meta: maybe\n", "replace_meta.*not true or false"),
        (JOB.replace("      input", "\tinput"), "line 7.*(tab|spaces)"),
        (JOB.replace(IN, r"C:\models\in.safetensors"), "line 7.*single quotes"),
        (JOB.replace(OUT, "[name].safetensors"), "line 8"),
        (JOB.replace(OUT, "${UNSET}"), "UNSET is not set"),
        (JOB + JOB, "several YAML documents"),
        (JOB + LAUGHS, "over the limit"),
        (JOB + "x: &x [*x]\n", "over the limit"),
        (JOB + "x: " + "[" * 200_000, "over the limit"),
        (JOB + "#" * (1 << 20), "over the limit"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_a_bad_job_stops_everything_before_it_starts(sdbench, text, saying):
    sdbench.fails("run", job(JOB, "good.yaml"), job(text), saying=f"job.yaml: .*{saying}")


def test_a_json_error_names_its_line(sdbench):
    sdbench.fails("run", job('{\n"job": "mod",\n// a comment\n}', "job.json"), saying="line 3.*no comments")

"""Every operation that writes, under each kind of fault: a message, no partial output, and the earlier file intact."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
import stacks
from conftest import faults, simulated_gpu, wait_for
from models import OUT, PROGRAM, A, B, save
from stacks import X, Y, noise, plain

COMMANDS = [
    f"merge {A} {B} --lora {X}",
    f"convert {A} --dtype f32",
    f"sparsify {A} --sparsity 0.5",
    f"lora apply {A} {X}",
    f"lora extract {A} {B} --rank 40",
    f"lora rescale {X} --current 0.5",
    f"lora merge {X} {X}",
    f"lora resize {X} --rank 40",
    f"lora convert {X} --naming diffusers",
    f"lora normalize {X} --base {A}",
    f"lora prune {X} --ratio 0.5",
    f"lora sample {X} --hessian {Y}",
]


@pytest.fixture(params=COMMANDS, ids=lambda command: command.split(".")[0][:-2])
def command(request):
    names = [f"lora_te_text_model_encoder_layers_{i // 2}_mlp_fc{i % 2 + 1}" for i in range(24)]
    lora = {key: tensor for name in names for key, tensor in plain(name, 64, 64, 48)[0].items()}
    model = stacks.model_for(lora)
    save(A, model), save(B, {name: noise(99, *tensor.shape) for name, tensor in model.items()})
    save(X, lora), save(Y, {name: 1 + abs(tensor) for name, tensor in lora.items()})
    Path(OUT).write_text("earlier")
    yield [*request.param.split(), "-o", OUT, "--force"]
    assert sorted(os.listdir()) == [A, B, OUT, X, Y] and Path(OUT).read_text() == "earlier"


def start_writing(command):
    """Returns once the job has a file open beside its output."""
    job = subprocess.Popen(
        [PROGRAM, *command, "--threads", "1"], env=os.environ | faults("slow"), stderr=subprocess.PIPE, text=True
    )

    def is_writing():
        try:
            links = [os.readlink(link) for link in Path(f"/proc/{job.pid}/fd").iterdir()]
        except FileNotFoundError:  # a descriptor closed while it was being looked at
            return False
        return any(link.startswith(os.getcwd()) and link.endswith(("(deleted)", ".part")) for link in links)

    wait_for(is_writing)
    return job


def test_a_failing_disk(sdbench, command):
    sdbench.fails(*command, saying="Input/output", env=faults("bad-sync"))
    sdbench.fails(*command, saying="Input/output", env=faults("bad-read"))
    sdbench.fails(*command, saying="No space", env=faults("disk-full", "no-tmpfile"))


def test_an_unusable_gpu(sdbench, command):
    sdbench.fails(*command, "--device", "cuda", saying="out of memory", env=simulated_gpu("full"))


def test_signals_and_an_input_that_shrinks(command):
    for number, status in [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]:
        job = start_writing(command)
        job.send_signal(number)
        assert job.wait() == status
    job = start_writing(command)
    path = next(word for word in command if word.endswith(".safetensors"))
    os.truncate(path, 100)
    assert path in job.communicate()[1] and job.returncode == 1

"""Never losing a file: refusals, failures and interruptions."""

import os
import resource
import signal
from pathlib import Path

import models
import pytest
from conftest import faults, finish, start_writing, wait_for
from models import OUT, A, B, C, assert_rounded

FILE_SYSTEMS = [(), ("no-tmpfile",), ("no-tmpfile", "no-links"), ("no-tmpfile", "lost-reply")]
MERGE = ["merge", A, B, "-o", OUT, "--threads", "1"]


@pytest.mark.parametrize("file_system", FILE_SYSTEMS, ids=str)
def test_write_refuse_and_replace_an_input(sdbench, abc, file_system):
    env = faults(*file_system)
    sdbench.ok("merge", A, B, "-o", OUT, env=env)
    sdbench.refuses(A, B, saying="exists.*--force", env=env)
    os.chmod(A, 0o600)
    sdbench.ok("merge", A, B, "-o", A, "--force", env=env)
    assert_rounded(models.load(A), models.merged("weighted_sum", abc[:2], 0.5))
    assert sorted(os.listdir()) == [A, B, C, OUT] and os.stat(A).st_mode & 0o777 == 0o600


@pytest.mark.parametrize("file_system", FILE_SYSTEMS[:2], ids=str)
@pytest.mark.parametrize("fault, saying", [("disk-full", "No space"), ("bad-sync", "Input/output")])
def test_a_failed_write_keeps_the_earlier_file(sdbench, large_pair, file_system, fault, saying):
    Path(OUT).write_text("earlier")
    sdbench.refuses(A, B, "--force", saying=f"{OUT}: {saying}", env=faults(fault, *file_system))


def test_no_sync_does_not_sync(sdbench, abc):
    assert sdbench.merge(A, B, env=faults("bad-sync")).keys() == abc[0].keys()


def test_a_file_size_limit_is_an_error_not_a_signal(sdbench, large_pair):
    sdbench.refuses(
        A, B, saying="too large", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))
    )


def test_free_space_is_checked_from_the_headers(sdbench):
    disk = os.statvfs(".")
    count = disk.f_bavail * disk.f_frsize // 4 + (1 << 30)
    models.save_raw(A, {"w": {"dtype": "F16", "shape": [count], "data_offsets": [0, 2 * count]}})
    os.truncate(A, os.path.getsize(A) + 2 * count)
    sdbench.refuses(A, A, "--dtype", "f32", "--dry-run", saying="not enough space.*needed")


def test_a_part_file_is_removed_once_its_job_is_dead(sdbench, abc):
    def parts():
        return [path for path in Path().glob(".sdbench-*.part") if path.stat().st_size]

    job = start_writing(MERGE, "no-tmpfile")
    job.send_signal(signal.SIGCONT)
    (part,) = wait_for(parts)
    job.send_signal(signal.SIGSTOP)
    elsewhere, old = (Path(f".sdbench-00000000-{i:016x}.part") for i in range(2))
    elsewhere.write_text("another machine's"), old.write_text("another machine's")
    os.utime(old, (1, 1))
    sdbench.merge(A, B, env=faults("no-tmpfile"))
    assert set(parts()) == {part, elsewhere}
    job.kill()
    job.communicate()
    sdbench.merge(A, B, env=faults("no-tmpfile"))
    assert parts() == [elsewhere]


@pytest.fixture
def short_job():
    """A and B, which take about a second with slow writes."""
    for path in (A, B):
        models.save(path, dict(list(models.model("sd1", 0).items())[:200]))


@pytest.mark.parametrize("file_system", FILE_SYSTEMS, ids=str)
def test_a_file_that_appears_meanwhile_is_not_replaced(short_job, file_system):
    job = start_writing(MERGE, *file_system)
    Path(OUT).write_text("someone else's")
    assert "exists" in finish(job)[0] and job.returncode == 1
    assert sorted(os.listdir()) == [A, B, OUT] and Path(OUT).read_text() == "someone else's"


@pytest.mark.parametrize(
    "change, saying", [(lambda: os.truncate(B, 100), "cut off"), (lambda: os.utime(B, (1, 1)), "changed")]
)
def test_an_input_that_changes_meanwhile_fails_the_job(short_job, change, saying):
    job = start_writing(MERGE)
    change()
    assert f"{B}: {saying}" in finish(job)[0] and job.returncode == 1
    assert sorted(os.listdir()) == [A, B]


def test_bad_destinations(sdbench, abc):
    os.mkdir("folder.safetensors")
    sdbench.fails("merge", A, B, "-o", "folder.safetensors", "--force", saying="not a regular file")
    sdbench.fails("merge", A, B, "-o", "no/x.safetensors", saying="folder no: No such")
    sdbench.fails("merge", A, B, "-o", "x.onnx", saying="extension picks the format", status=2)

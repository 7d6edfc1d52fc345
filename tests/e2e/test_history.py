"""What one process leaves for the next: the jobs and the settings."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import models
import pytest
from conftest import faults, wait_for
from models import OUT, PROGRAM, A, B

HERE = Path(__file__).parent


def states(sdbench):
    return [job["state"] for job in sdbench.json("jobs")["jobs"]]


def start(*args, env=None):
    return subprocess.Popen([PROGRAM, *map(str, args)], env=os.environ | (env or {}), stderr=subprocess.DEVNULL)


@pytest.fixture
def slow_job(sdbench, abc):
    job = start("merge", A, B, "-o", OUT, "--threads", 1, env=faults("slow"))
    wait_for(lambda: states(sdbench) == ["writing"])
    yield job
    job.kill()
    job.wait()


def test_finished_and_failed_jobs_are_listed(sdbench, abc):
    assert sdbench.json("merge", A, B, "-o", OUT)["job"] == 1
    assert sdbench.run("merge", A, B, "-o", OUT, "--force", env=faults("disk-full")) == 1
    assert states(sdbench) == ["done", "failed"]
    assert "No space" in sdbench.ok("jobs", 2)
    sdbench.fails("jobs", "cancel", 1, saying="job 1")
    sdbench.fails("jobs", 3, saying="job 3")


def test_a_killed_job_has_failed(sdbench, slow_job):
    slow_job.kill()
    slow_job.wait()
    assert states(sdbench) == ["failed"] and "killed" in sdbench.ok("jobs", 1)


def test_a_command_line_job_outlives_a_hang_up(sdbench, slow_job):
    slow_job.send_signal(signal.SIGHUP)
    assert slow_job.wait() == 0 and os.path.exists(OUT)


def test_another_process_cancels(sdbench, slow_job):
    sdbench.ok("jobs", "cancel", 1)
    assert slow_job.wait() == 130
    assert states(sdbench) == ["cancelled"] and not os.path.exists(OUT)


def test_cancelling_stops_the_command_and_its_children(sdbench, abc):
    job = start("merge", A, B, "-o", OUT, "--exec", 'sleep 60 & echo $! >pid; echo rendering "$1"; wait')
    wait_for(lambda: states(sdbench) and "printed  rendering" in sdbench.ok("jobs", 1))
    sdbench.ok("jobs", "cancel", 1)
    assert job.wait() == 130 and os.path.exists(OUT)
    child = Path("/proc", Path("pid").read_text().strip(), "cwd")
    assert wait_for(lambda: not child.exists())


def test_processes_at_once_lose_no_job_and_no_setting(sdbench, abc):
    folders = [os.path.abspath(f"f{i}") for i in range(8)]
    for folder in folders:
        os.mkdir(folder)
    running = [start("merge", A, B, "-o", f"{folder}/{OUT}", "--no-sync") for folder in folders]
    running += [start("settings", "add-folder", folder) for folder in folders]
    assert {process.wait() for process in running} == {0}
    assert sorted(job["output"] for job in sdbench.json("jobs")["jobs"]) == [f"{folder}/{OUT}" for folder in folders]
    assert sorted(sdbench.json("settings")["folders"]) == folders


def install(fixture, variable, name):
    path = Path(os.environ[variable], "sdbench", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(HERE / fixture, path))


def test_a_version_1_job_opens_and_the_oldest_are_dropped(sdbench, abc):
    for number in range(1, 211):
        path = install("job-v1.jsonl", "XDG_STATE_HOME", f"jobs/{number}.jsonl")
    with path.open("a") as file:
        file.write('{"state":"fai')  # as a full disk leaves it
    assert "printed  rendered" in sdbench.ok("jobs", 210) and set(states(sdbench)) == {"done"}
    assert sdbench.json("merge", A, B, "-o", OUT)["job"] == 211
    assert len(states(sdbench)) in (200, 201)


def test_version_1_settings_give_defaults_that_flags_override(sdbench, abc):
    path = install("settings-v1.json", "XDG_CONFIG_HOME", "settings.json")
    assert sdbench.json("settings") == json.loads(path.read_text())
    assert models.Raw.of(sdbench.merge(A, B)[models.FIRST_CONV]).dtype == "F32"
    assert models.Raw.of(sdbench.merge(A, B, "--dtype", "bf16")[models.FIRST_CONV]).dtype == "BF16"


@pytest.mark.parametrize("text, saying", [("{oops", "settings.json"), ('{"version": 2}', "newer")])
def test_settings_that_cannot_be_read_are_not_overwritten(sdbench, text, saying):
    path = install("settings-v1.json", "XDG_CONFIG_HOME", "settings.json")
    path.write_text(text)
    sdbench.fails("settings", "set", "threads", 2, saying=saying)
    assert path.read_text() == text


def test_bad_settings_are_refused(sdbench):
    sdbench.fails("settings", "set", "dtype", "f17", saying="f17", status=2)
    sdbench.fails("settings", "set", "force", "yes", saying="force", status=2)
    assert sdbench.json("settings")["defaults"] == {}


def runs(pid_file):
    return Path("/proc", Path(pid_file).read_text().strip(), "cwd").exists()


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_the_command_and_its_grandchildren_end_with_a_killed_job(sdbench, abc, kill):
    command = """trap '' TERM HUP; echo $$ >shell; sh -c 'sleep 60 & echo $! >grandchild; touch up; wait'; : "$1" """
    job = subprocess.Popen([PROGRAM, "merge", A, B, "-o", OUT, "--exec", command], start_new_session=True)
    wait_for(Path("up").exists)
    assert runs("shell") and runs("grandchild")
    kill(job.pid, signal.SIGKILL)
    job.wait()
    wait_for(lambda: not runs("shell") and not runs("grandchild"))


def test_what_a_finished_command_leaves_in_the_background_stays(sdbench, abc):
    daemon = "for i in $(seq 400); do test -e ping && exec touch pong; sleep 0.05; done"
    sdbench.ok("merge", A, B, "-o", OUT, "--exec", f'({daemon}) & : "$1"')
    Path("ping").touch()
    wait_for(Path("pong").exists)


def modes_of_the_state():
    folder = Path(os.environ["XDG_STATE_HOME"], "sdbench")
    return {path.name: path.stat().st_mode & 0o777 for path in (folder, *folder.rglob("*"))}


def test_the_history_is_private(sdbench, abc):
    sdbench.ok("merge", A, B, "-o", OUT, "--exec", "true --token secret", umask=0)
    assert modes_of_the_state() == {"sdbench": 0o700, "jobs": 0o700, "1.jsonl": 0o600}


@pytest.mark.parametrize("command", [["jobs"], ["convert", A, "-o", OUT]])
def test_an_earlier_history_and_session_become_private(sdbench, abc, command):
    job = install("job-v1.jsonl", "XDG_STATE_HOME", "jobs/1.jsonl")
    session = install("session-v1.json", "XDG_STATE_HOME", "session.json")
    for path in (job, session):
        path.chmod(0o644)
        path.parent.chmod(0o755)
    sdbench.ok(*command)
    assert set(modes_of_the_state().values()) == {0o700, 0o600}


@pytest.mark.parametrize("obstacle", ["file", "link", "rights"])
def test_a_history_that_cannot_be_written_is_not_called_empty(sdbench, window, abc, obstacle):
    assert "No jobs yet" in sdbench.ok("jobs")
    state = Path(os.environ["XDG_STATE_HOME"])
    if obstacle == "rights" and os.geteuid() == 0:
        pytest.skip("root writes anywhere")
    {"file": state.touch, "link": lambda: state.symlink_to("gone"), "rights": lambda: state.mkdir(0o500)}[obstacle]()
    sdbench.ok("merge", A, B, "-o", OUT)
    assert sdbench.said.count("not kept in the history") == 1
    sdbench.fails("jobs", saying="history cannot be written.*state")
    window.open(".")
    window.press("5")
    assert "No jobs yet" not in window.expect("history cannot be written")

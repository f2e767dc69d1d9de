"""The launch scripts, against stand-ins that run what they are given."""

import fcntl
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

LAUNCH = Path(__file__).parents[1] / "launch"
AWKWARD = [
    *("two  spaces", 'it\'s "quoted"', "$(touch pwned)", "`touch pwned`", "$(IFR_HOST) $$ $HOME", "a=[1, {b: 2}]"),
    *("line\n\tbreak\n", "", "*", "~", "back\\slash\\", "; exit 7 & #", "%s !", "null", "Zoë 顔 🙂\x7f\x85"),
]
ARGUMENTS = ["demo", "--data", "gs://b/data", "--out", "gs://b/run", *AWKWARD]

STAND_INS = {
    # Line n of `plan` gives each host's fate on its nth start: a status, `wait` for SIGTERM, or `preempt`.
    "ifr": r"""
        host=${IFR_HOST:-$WORKER}
        trap 'touch "$WORLD/saved.$host"; exit 143' TERM
        printf '%s\0' "$@" >"$WORLD/arguments.$host"
        echo "$IFR_COORDINATOR $IFR_HOSTS $$" >>"$WORLD/starts.$host"
        read -ra fates < <(sed -n "$(wc -l <"$WORLD/starts.$host")p" "$WORLD/plan")
        case ${fates[host]} in
          wait) for _ in {1..600}; do /bin/sleep 0.05; done; exit 99 ;;
          preempt) echo PREEMPTED >"$WORLD/state"; exit 143 ;;
          *) exit "${fates[host]:-99}" ;;
        esac""",
    # A pod of two workers. Like gcloud, ssh ends with the status of the first worker that failed.
    "gcloud": r"""
        [[ $* == "config get project" ]] && echo mine && exit
        [[ $* == "compute tpus tpu-vm "*" --project=mine --zone=here --quiet" ]] || exit 2
        cd "$WORLD" && shift 3 && echo "$1" >>calls
        [[ $1 == scp || $2 == pod ]] || exit 2
        state=$(head -n 1 state)
        case $1 in
          describe) [[ $(wc -l <state) -gt 1 ]] && sed -i.old 1d state; [[ $state ]] && echo "$state" ;;
          delete) : >state; rm -r worker? ;;
          create)
            [[ -e no_capacity ]] && rm no_capacity && exit 1
            [[ ! $state && $* == *" --accelerator-type=v6e-16 --version=runtime --spot "* ]] || exit 1
            echo READY >state; mkdir -p worker0 worker1 ;;
          scp)
            [[ $state == READY && $* == *" pod: --worker=all "* ]] || exit 1
            for home in worker?; do cp "${@:2:$#-6}" "$home"; done ;;
          ssh)
            [[ $state == READY && $3 == --worker=all ]] || exit 1
            for flag; do [[ $flag == --command=* ]] && command=${flag#*=}; done
            for worker in 0 1; do (cd "worker$worker" && WORKER=$worker bash -c "$command") & pids+=($!); done
            for pid in "${pids[@]}"; do wait "$pid" || first=${first:-$?}; done
            exit "${first:-0}" ;;
        esac""",
    "uv": r"""
        [[ $1 == venv ]] && exec mkdir -p venv/bin
        requirement=${*: -1}
        printf %s "$requirement" >requirement
        [[ $requirement == *://* || -f ${requirement#* @ } ]] && cp "$WORLD/bin/ifr" venv/bin""",
    "python3": rf"""
        [[ $* == "-m pip install --quiet --target tools uv" ]] || exec "{sys.executable}" -S "$@"
        mkdir -p tools/bin && cp "$WORLD/bin/uv" tools/bin""",
    "sleep": "/bin/sleep 0.01",
    # Like srun, it ends with the highest status.
    "srun": r"""
        while [[ $1 == --* ]]; do [[ $1 == --ntasks=* ]] && tasks=${1#*=}; shift; done
        for ((task = 0; task < tasks; task++)); do SLURM_PROCID=$task "$@" & pids+=($!); done
        for pid in "${pids[@]}"; do wait "$pid"; status=$?; ((status > highest)) && highest=$status; done
        exit "${highest:-0}"
        """,
    "scontrol": r"""
        [[ $* == "show hostnames gpu[7-8]" ]] && printf 'gpu7\ngpu8\n' || echo "$*" >>"$WORLD/calls"
        """,
    "squeue": 'cat "$WORLD/state"',
}
POD = ["pod", "here", "v6e-16", "runtime"]
ADDRESS = "git+https://example.invalid/ifr_jax@v1"
SLURM_JOB = {"SLURM_JOB_ID": "31234", "SLURM_JOB_NODELIST": "gpu[7-8]", "SLURM_JOB_NUM_NODES": "2"}

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the workers need Linux's flock and pkill")


class World:
    """A folder with the stand-ins, what they are to do, and their records."""

    def __init__(self, folder):
        self.folder = folder
        for name in ("bin", "worker0", "worker1"):
            (folder / name).mkdir()
        for name, script in STAND_INS.items():
            (folder / "bin" / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
            (folder / "bin" / name).chmod(0o755)
        self.set(plan=[], state=[], calls=[])

    def set(self, **files):
        for name, lines in files.items():
            (self.folder / name).write_text("".join(f"{line}\n" for line in lines))

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def start(self, script, *arguments, **variables):
        variables |= {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", "WORLD": str(self.folder), "LC_ALL": "C.UTF-8"}
        command = [LAUNCH / script, *arguments]
        return subprocess.Popen(command, cwd=self.folder, env=variables, stdout=subprocess.PIPE, process_group=0)

    def run(self, script, *arguments, **variables):
        with self.start(script, *arguments, **variables) as process:
            self.printed, _ = process.communicate()
        return process.returncode

    def await_hosts(self):
        for _ in range(3000):
            if self.lines("starts.0") and self.lines("starts.1"):
                return
            time.sleep(0.01)
        pytest.fail("the hosts did not start")

    def arguments(self, host):
        assert not list(self.folder.rglob("pwned"))
        return (self.folder / f"arguments.{host}").read_text().split("\0")[:-1]

    def changes(self):
        return [call for call in self.lines("calls") if call in ("create", "delete")]


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


def test_scripts_pass_shellcheck():
    subprocess.run([Path(sys.executable).parent / "shellcheck", *LAUNCH.glob("*.sh")], check=True)


@pytest.mark.parametrize(
    "command",
    [
        ["local.sh", "2"],
        ["local.sh", "0", *ARGUMENTS],
        ["local.sh", "a[$(touch pwned)]", *ARGUMENTS],
        ["slurm.sh", *ARGUMENTS],
        ["tpu.sh", *POD, ADDRESS],
        ["tpu.sh", "zones/there/nodes/other", *POD[1:], ADDRESS, *ARGUMENTS],
        ["tpu.sh", *POD[:2], "tpu7x-64", *POD[3:], ADDRESS, *ARGUMENTS],
        ["tpu.sh", *POD, "absent.whl", *ARGUMENTS],
        ["tpu.sh", *POD, ADDRESS, "demo", "--data", "gs://b/data", "--out", "runs/lost"],
        ["kubernetes.sh", "Not_DNS", "image", "2", "8", *ARGUMENTS],
        ["kubernetes.sh", "faces", "image", "a[$(touch pwned)]", "8", *ARGUMENTS],
    ],
)
def test_mistakes_are_refused_before_anything_starts(world, capfd, command):
    assert world.run(*command) == 2
    assert capfd.readouterr().err
    assert not (world.printed or world.lines("calls") or world.lines("starts.0") or (world.folder / "pwned").exists())


def test_local_hosts_share_a_coordinator_and_the_arguments(world):
    world.set(plan=["0 0 0"])
    assert world.run("local.sh", "3", *ARGUMENTS) == 0
    (cluster,) = {world.lines(f"starts.{host}")[0].rsplit(" ", 1)[0] for host in range(3)}
    assert re.fullmatch(r"127\.0\.0\.1:\d+ 3", cluster)
    assert [world.arguments(host) for host in range(3)] == [["train", *ARGUMENTS]] * 3


@pytest.mark.parametrize(
    ("fates", "outcome"), [("0 143 0", 143), ("143 134 143", 134), ("134 2 1", 2), ("2 143 0", 2), ("0 0 1", 1)]
)
def test_local_status_is_the_gravest(world, fates, outcome):
    world.set(plan=[fates])
    assert world.run("local.sh", "3", "demo") == outcome


@pytest.mark.parametrize(
    "command", [["local.sh", "2"], pytest.param(["tpu.sh", *POD, ADDRESS], marks=on_linux)], ids=["local", "tpu"]
)
@pytest.mark.parametrize(("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)])
def test_a_signal_saves_on_every_host_and_leaves_no_process(world, command, send, number, request):
    # Tests that run in a shell's background would pass an ignored SIGINT on to the script.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    world.set(plan=["wait wait"])
    with world.start(*command, *ARGUMENTS) as process:
        world.await_hosts()
        send(process.pid, number)
    assert process.returncode == 143
    for host in range(2):
        assert (world.folder / f"saved.{host}").exists()
        (start,) = world.lines(f"starts.{host}")
        with pytest.raises(ProcessLookupError):
            os.kill(int(start.split()[-1]), 0)


@on_linux
def test_tpu_is_made_again_after_each_preemption(world):
    world.set(plan=["143 preempt"] * 6 + ["0 0"])
    assert world.run("tpu.sh", *POD, ADDRESS + "$(touch pwned)", *ARGUMENTS) == 0
    assert world.changes() == ["create"] + ["delete", "create"] * 6
    for host in range(2):
        assert world.arguments(host) == ["train", "--cluster", *ARGUMENTS]
        assert world.lines(f"worker{host}/ifr/requirement") == [f"ifr_jax[tpu,gcs] @ {ADDRESS}$(touch pwned)"]


@on_linux
def test_tpu_workers_get_the_wheel_and_the_config_file(world):
    (world.folder / "my files").mkdir()
    world.set(plan=["0 0"], **{"my files/ifr_jax.whl": [], "my files/my config.yaml": ["extends: demo"]})
    assert world.run("tpu.sh", *POD, "my files/ifr_jax.whl", "my files/my config.yaml", *ARGUMENTS[1:]) == 0
    _, _, config, *rest = world.arguments(1)
    assert world.lines(f"worker1/ifr/{config}") == ["extends: demo"]
    assert rest == ARGUMENTS[1:]


@on_linux
@pytest.mark.parametrize(
    ("plan", "outcome"), [(["2 2"], 2), (["134 2"], 2), (["1 134", "143 143", "0 0"], 0), (["134 1"] * 5, 1)]
)
def test_tpu_retries_crashes_but_not_mistakes_and_keeps_a_healthy_pod(world, plan, outcome):
    world.set(plan=plan, state=["READY"])
    assert world.run("tpu.sh", *POD, ADDRESS, *ARGUMENTS) == outcome
    assert len(world.lines("starts.0")) == len(plan)
    assert world.changes() == []


@on_linux
@pytest.mark.parametrize(
    ("states", "capacity", "outcome", "changes"),
    [
        (["CREATING", "REPAIRING", "READY"], True, 0, []),
        (["READY", "", "READY"], True, 0, ["create"]),  # the state cannot be read for a moment
        (["STOPPED"], True, 2, []),
        (["TERMINATED"], False, 0, ["delete", "create", "create"]),
        ([], False, 1, ["create"]),
    ],
)
def test_tpu_states(world, states, capacity, outcome, changes):
    world.set(plan=["0 0"], state=states, **({} if capacity else {"no_capacity": []}))
    assert world.run("tpu.sh", *POD, ADDRESS, *ARGUMENTS) == outcome
    assert world.changes() == changes


@on_linux
def test_tpu_job_waits_for_an_earlier_one(world, capfd):
    world.set(plan=["0 0"], state=["READY"])
    (world.folder / "worker0" / "ifr").mkdir()
    with (world.folder / "worker0" / "ifr" / "pid").open("w") as earlier:
        fcntl.flock(earlier, fcntl.LOCK_EX)
        later = world.start("tpu.sh", *POD, ADDRESS, *ARGUMENTS)
        while "earlier job" not in capfd.readouterr().err and later.poll() is None:
            time.sleep(0.01)
        assert not world.lines("starts.0")
    later.communicate()
    assert later.returncode == 0


def test_slurm_requeues_before_the_time_limit_and_resumes(world):
    world.set(plan=["wait wait", "0 0"], state=["RUNNING"])
    with world.start("slurm.sh", *ARGUMENTS, **SLURM_JOB) as job:
        world.await_hosts()
        for host in range(2):
            coordinator, hosts, pid = world.lines(f"starts.{host}")[0].split()
            os.kill(int(pid), signal.SIGTERM)
    assert (job.returncode, coordinator, hosts) == (143, "gpu7:21234", "2")
    assert world.run("slurm.sh", *ARGUMENTS, **SLURM_JOB) == 0
    assert world.lines("calls") == ["requeue 31234"]
    assert world.arguments(0) == world.arguments(1) == ["train", *ARGUMENTS]


@pytest.mark.parametrize(("status", "state"), [(143, "COMPLETING"), (143, "CANCELLED"), (2, "RUNNING"), (1, "RUNNING")])
def test_slurm_does_not_requeue_after_scancel_or_a_failure(world, status, state):
    world.set(plan=[f"{status} {status}"], state=[state])
    assert world.run("slurm.sh", *ARGUMENTS, **SLURM_JOB) == status
    assert world.lines("calls") == []


def test_kubernetes_pods_find_each_other_and_get_the_arguments(world):
    assert world.run("kubernetes.sh", "no", 'repo/a: "b"', "4", "8", *ARGUMENTS, IFR_CLAIM="faces") == 0
    service, job = yaml.safe_load_all(world.printed)
    pod = job["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    variables = {variable["name"]: variable.get("value") for variable in container["env"]}

    def expand(text):  # as the kubelet does
        return re.sub(r"\$\$|\$\(.*?\)", lambda found: "$" if found[0] == "$$" else "EXPANDED", text)

    assert [expand(text) for text in container["command"] + container["args"]] == ["ifr", "train", *ARGUMENTS]
    assert (container["image"], container["resources"]) == ('repo/a: "b"', {"limits": {"nvidia.com/gpu": 8}})
    assert pod["subdomain"] == service["metadata"]["name"] == job["metadata"]["name"] == "no"
    assert service["spec"]["clusterIP"] == "None"
    assert variables["IFR_COORDINATOR"].startswith("no-0.no:")
    assert job["spec"]["completions"] == job["spec"]["parallelism"] == int(variables["IFR_HOSTS"]) == 4
    assert [mount["name"] for mount in container["volumeMounts"]] == [volume["name"] for volume in pod["volumes"]]
    assert pod["volumes"][-1]["persistentVolumeClaim"] == {"claimName": "faces"}


@pytest.mark.parametrize(
    ("status", "evicted", "action"),
    [(2, False, "FailJob"), (143, False, "Ignore"), (137, True, "Ignore"), (1, False, None)],
)
def test_kubernetes_resumes_after_preemption_but_not_after_a_mistake(world, status, evicted, action):
    assert world.run("kubernetes.sh", "faces", "image", "2", "8", "demo") == 0
    _, job = yaml.safe_load_all(world.printed)
    matching = (
        rule["action"]
        for rule in job["spec"]["podFailurePolicy"]["rules"]
        if (status in rule["onExitCodes"]["values"] if "onExitCodes" in rule else evicted)
    )
    assert next(matching, None) == action

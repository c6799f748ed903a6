"""Runs a sweep on a real one-node Slurm, requeues a job while it trains, and compares with a sweep never stopped.

    apt-get install slurm-wlm munge
    python integration/slurm.py      # as root

The daemons, their key and their state live in a temporary folder, and talk over loopback. It takes a few minutes.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

SWEEP = "sweep dqn,ppo CartPole-v1 --steps 20000 --hidden 16 --compile off --checkpoint-every 2000 --eval-every 0"
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 CPUs={cpus}
PartitionName=main Nodes={host} Default=YES MaxTime=INFINITE State=UP
"""


def ask(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def wait_for(what: str, condition, seconds: int = 300) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.2)


def start_slurm(folder: Path, daemons: ExitStack) -> None:
    def start(*command: str) -> None:
        log = daemons.enter_context((folder / f"{command[0]}.log").open("w"))
        process = subprocess.Popen(command, stdout=log, stderr=log)
        daemons.callback(process.wait)
        daemons.callback(process.terminate)

    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o400)
    host = socket.gethostname().split(".")[0]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder, cpus=os.cpu_count()))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    files = {"socket": "munge.socket", "key-file": "key", "pid-file": "munge.pid", "seed-file": "munge.seed"}
    start("munged", "--foreground", "--force", *(f"--{option}={folder / name}" for option, name in files.items()))
    wait_for("munged", (folder / "munge.socket").exists, 20)
    start("slurmctld", "-D")
    start("slurmd", "-D")
    wait_for("an idle node", lambda: ask("sinfo", "-h", "-o", "%t") == "idle", 60)


def main() -> None:
    with tempfile.TemporaryDirectory() as name, ExitStack() as daemons:
        folder = Path(name)
        start_slurm(folder, daemons)
        sweep = [sys.executable, "-m", "all", *SWEEP.split(), "--out"]
        on_slurm, here = folder / "on $(slurm)", folder / "here"
        submit = [*sweep, on_slurm, "--slurm", "partition=main", "time=30"]
        subprocess.run([*submit, "--max-time", "1"], check=True)  # submits, and leaves
        run = on_slurm / "dqn/CartPole-v1/seed-0"
        wait_for("a checkpoint", (run / "summary.json").exists)
        first = min(ask("squeue", "-h", "--array", "-o", "%i").split())
        subprocess.run(["scontrol", "requeue", first], check=True)
        subprocess.run(submit, check=True)  # finds the same jobs again
        assert "Resuming at step" in run.with_suffix(".log").read_text()
        assert len(list((on_slurm / "slurm").glob("*_submission.sh"))) == 1
        subprocess.run([*sweep, here], check=True)
        policies = [[file.read_bytes() for file in sorted(out.rglob("policy.safetensors"))] for out in (on_slurm, here)]
        assert len(policies[0]) == 2
        assert policies[0] == policies[1]
        print(f"Job {first} was requeued, and both policies equal those of a sweep never stopped.")


if __name__ == "__main__":
    main()

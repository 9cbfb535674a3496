"""What the launcher's variables say about this process."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from burn_telemetry._process.heartbeat import birth

# The innermost launcher comes first: torchrun and mpirun are often started by srun.
_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_RANK"),
    ("SUBMITIT_LOCAL_GLOBALID", "SUBMITIT_LOCAL_NTASKS", "SUBMITIT_LOCAL_LOCALID"),
    # A batch script has SLURM_NTASKS too, but only the tasks of a step are ranks.
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)
# These tell two launches apart where the launcher gives them no name of their own.
_LAUNCH_VARIABLES = ("LSB_JOBID", "LSB_JOBINDEX", "PBS_JOBID", "PMIX_NAMESPACE", "PMI_JOBID")
_MPI_SIZES = ("MV2_COMM_WORLD_SIZE", "PMI_SIZE", "JSM_NAMESPACE_SIZE")


@dataclass(frozen=True)
class Launch:
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    #: Equal for the ranks of one start. None for a process on its own.
    group: str | None = None
    #: Whether a later, unrelated launch can have the same `group`.
    reusable: bool = False
    #: Whether a launcher started all ranks, as opposed to rank zero starting the others.
    managed: bool = False
    #: The scheduler's job, equal for all its starts. None without a scheduler.
    job: str | None = None
    #: Differs between the starts of a `job`.
    restart: str = ""
    #: The torchrun that started this process, equal across the restarts of its workers.
    agent: str | None = None
    agent_restart: int = 0


def detect(env: Mapping[str, str] = os.environ) -> Launch:
    env = _without_inherited_ranks(env)
    rank, world, local_rank = _position(env)
    slurm = env.get("SLURM_JOB_ID") and f"{env.get('SLURM_CLUSTER_NAME')} {env['SLURM_JOB_ID']}"
    requeues = _number(env, "SLURM_RESTART_COUNT")
    agent_restart = _number(env, "TORCHELASTIC_RESTART_COUNT")
    job, restart = slurm or None, str(requeues)
    controller = _number(env, "SUBMITIT_LOCAL_JOB_ID")
    elastic = "TORCHELASTIC_RUN_ID" in env

    group = agent = None
    if elastic:
        # torchrun's own process and log folder outlive the restarts of its workers.
        logs = PurePath(env.get("TORCHELASTIC_ERROR_FILE", "")).parent.parent.parent
        agent = f"{platform.node()} {logs if logs.name else _mark(os.getppid())}"
        if _number(env, "LOCAL_WORLD_SIZE") == world:
            group = f"{agent} {restart}-{agent_restart}"
    elif _number(env, "OMPI_COMM_WORLD_SIZE") == world and "PMIX_NAMESPACE" in env:
        group = f"{slurm} {requeues} {env['PMIX_NAMESPACE']}"
    elif controller and _number(env, "SUBMITIT_LOCAL_NTASKS") == world:
        group = _mark(controller)
        if not _is_worker():  # submitit does not count its local restarts: each is a new process
            job, restart = group, _mark(os.getpid())
    elif _srun_tasks(env) == world:
        group = f"{slurm} {requeues} {env.get('SLURM_STEP_ID')}"

    by_mpi = any(_number(env, name) == world for name in _MPI_SIZES)
    managed, reusable = elastic or by_mpi or group is not None, group is None
    if group is None:
        # Nodes of an elastic job count their restarts apart, so that count has no place here.
        meeting = f"{env.get('MASTER_ADDR')}:{env.get('MASTER_PORT')}"
        group = f"{slurm} {requeues} {env.get('TORCHELASTIC_RUN_ID')} {meeting} {world}"
        group += "".join(f" {env[name]}" for name in _LAUNCH_VARIABLES if name in env)
    if world == 1:
        group, reusable, managed = None, False, False
    return Launch(
        rank, world, local_rank, group, reusable, managed, job, restart, agent, agent_restart
    )


def _without_inherited_ranks(env: Mapping[str, str]) -> Mapping[str, str]:
    """Drops the ranks that belong to whatever started this job, and not to the job."""
    outer: Sequence[Sequence[str]] = _RANK_VARIABLES[1:]
    if "RAY_RAYLET_PID" in env:
        pass  # srun or mpirun has started Ray's nodes. Ray Train sets RANK itself.
    elif "SUBMITIT_LOCAL_JOB_ID" in env and not any(names[0] in env for names in outer[:-2]):
        outer = outer[-1:]  # a local job of submitit, from within a step of srun
    elif "SLURM_PTY_PORT" in env and not _number(env, "SLURM_PROCID") and os.isatty(0):
        outer = outer[-1:]  # typed into the shell of `srun --pty`
    else:
        return env
    dropped = {"SLURM_STEP_ID", *(name for names in outer for name in names)}
    return {name: value for name, value in env.items() if name not in dropped}


def _position(env: Mapping[str, str]) -> tuple[int, int, int]:
    """The rank, the world size and the local rank."""
    for rank_name, world_name, local_name in _RANK_VARIABLES:
        rank, local = _number(env, rank_name, -1), _number(env, local_name)
        world = _srun_tasks(env) if rank_name == "SLURM_PROCID" else _number(env, world_name)
        if rank_name == "PMI_RANK":  # srun sets it too, and says more
            local = _number(env, local_name, _number(env, "SLURM_LOCALID"))
        if local <= rank < world and (world > 1 or rank_name == "RANK"):
            return rank, world, local
    world, local = _number(env, "WORLD_SIZE"), _number(env, "LOCAL_RANK")
    if world > 1:
        # Lightning does not say how many ranks a node has; any number that large keeps them apart.
        per_node = _number(env, "LOCAL_WORLD_SIZE", world)
        return _number(env, "NODE_RANK") * per_node + local, world, local
    # `torch.multiprocessing.spawn` sets no variables.
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size(), distributed.get_rank()
    return 0, 1, 0


def _srun_tasks(env: Mapping[str, str]) -> int:
    in_step = "SLURM_STEP_ID" in env or _number(env, "SLURM_PROCID")
    return _number(env, "SLURM_STEP_NUM_TASKS", _number(env, "SLURM_NTASKS") if in_step else 0)


def _number(env: Mapping[str, str], name: str, default: int = 0) -> int:
    text = env.get(name, "").strip()
    return int(text) if text.isdecimal() else default


def _mark(pid: int) -> str:
    return f"{pid}-{birth(pid)}"


def _is_worker() -> bool:
    multiprocessing = sys.modules.get("multiprocessing")
    return bool(multiprocessing and multiprocessing.parent_process())

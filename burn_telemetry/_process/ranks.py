"""What the launcher's variables say about this process."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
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

#: Set while a run is open, for ranks that its process starts itself, as Lightning's DDP does.
OPEN_RUNS = "BURN_TELEMETRY_PARENT_RUN"
#: The id and the rank of that process and the number of nodes, in a job of several nodes.
_FIRST_ON_NODE = "BURN_TELEMETRY_FIRST_ON_NODE"

#: The run, rank and world size that a task of srun turned out to have, by its group and number.
_settled: dict[tuple[str | None, int], tuple[str, int, int]] = {}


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
    #: The number that the launcher gave it. A task of srun keeps it when it becomes a rank 0.
    task: int = 0
    #: Whether only srun's variables make it a rank, so that it may be a job of its own.
    presumed: bool = False
    #: Whether another rank started it, and has told it of the runs to join.
    has_parent: bool = False

    @property
    def may_start_ranks(self) -> bool:
        """Rank zero may, and so may the first process of any node where no launcher did it."""
        return not self.rank or not (self.managed or self.local_rank or self.has_parent)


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
    presumed = False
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
        presumed = not ("MASTER_ADDR" in env or "WORLD_SIZE" in env or _process_group())

    by_mpi = any(_number(env, name) == world for name in _MPI_SIZES)
    managed, reusable = elastic or by_mpi or group is not None, group is None
    if group is None:
        # Nodes of an elastic job count their restarts apart, so that count has no place here.
        meeting = f"{env.get('MASTER_ADDR')}:{env.get('MASTER_PORT')}"
        group = f"{slurm} {requeues} {env.get('TORCHELASTIC_RUN_ID')} {meeting} {world}"
        group += "".join(f" {env[name]}" for name in _LAUNCH_VARIABLES if name in env)
    if world == 1:
        group, reusable, managed, presumed = None, False, False, False
    told_by_another = OPEN_RUNS in env and _first_on_node(env)[1] != rank
    launch = Launch(
        *(rank, world, local_rank, group, reusable, managed, job, restart, agent, agent_restart),
        task=rank,
        presumed=presumed,
        has_parent=bool(rank) and not managed and told_by_another,
    )
    return _as_settled(launch)


def settle(launch: Launch, run: str, find_place: Callable[[], tuple[int, int]]) -> Launch:
    """Gives a `presumed` rank its rank and world size in `run`. A process finds them once."""
    if (launch.group, launch.task) not in _settled:
        _settled[launch.group, launch.task] = (run, *find_place())
    return _as_settled(launch)


def note_first_on_node() -> None:
    """Tells the ranks that this process may start how to number themselves.

    In a pod, `RANK` and `WORLD_SIZE` count nodes until Lightning changes `WORLD_SIZE` to count
    processes. It stays set after the run has closed, as later runs need the same numbers.
    """
    env = os.environ
    if "LOCAL_RANK" not in env:
        launch = detect()
        if launch.world_size > 1 and not launch.managed and ("RANK" in env or "NODE_RANK" in env):
            env[_FIRST_ON_NODE] = f"{os.getpid()} {launch.rank} {launch.world_size}"
        else:
            env.pop(_FIRST_ON_NODE, None)


def _as_settled(launch: Launch) -> Launch:
    if (launch.group, launch.task) not in _settled:
        return launch
    run, rank, world = _settled[launch.group, launch.task]
    group = f"{launch.group} {run}"
    return replace(launch, rank=rank, world_size=world, group=group, presumed=False)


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
    if position := _position_under_lightning(env):
        return position
    for rank_name, world_name, local_name in _RANK_VARIABLES:
        rank, local = _number(env, rank_name, -1), _number(env, local_name)
        world = _srun_tasks(env) if rank_name == "SLURM_PROCID" else _number(env, world_name)
        if rank_name == "PMI_RANK":  # srun sets it too, and says more
            local = _number(env, local_name, _number(env, "SLURM_LOCALID"))
        if local <= rank < world and (world > 1 or rank_name == "RANK"):
            return rank, world, local
    world, node, local = (_number(env, name) for name in ("WORLD_SIZE", "NODE_RANK", "LOCAL_RANK"))
    if world > 1 and "LOCAL_RANK" not in env:  # it has yet to start the other ranks of its node
        return node, world, 0
    if world > 1:
        # Lightning does not say how many ranks a node has; any number that large keeps them apart.
        return node * _number(env, "LOCAL_WORLD_SIZE", world) + local, world, local
    # `torch.multiprocessing.spawn` sets no variables.
    rank, world = _process_group() or (0, 1)
    return rank, world, rank


def _position_under_lightning(env: Mapping[str, str]) -> tuple[int, int, int] | None:
    """For the processes of a node once Lightning has started them. They all inherit one `RANK`."""
    node, local = _number(env, "NODE_RANK", -1), _number(env, "LOCAL_RANK", -1)
    if min(node, local) < 0 or _number(env, "RANK", node) != node or "TORCHELASTIC_RUN_ID" in env:
        return None
    group = _process_group()
    world = group[1] if group else _number(env, "WORLD_SIZE")
    pid, _, nodes = _first_on_node(env)
    if world > 1 and pid in (os.getpid(), os.getppid()):
        # The first processes took the numbers of their nodes before the others existed. If their
        # `WORLD_SIZE` counted processes already, there are at most half as many nodes.
        return local * (nodes if nodes < world else world // 2) + node, world, local
    if group:
        return *group, local
    if local and world > 1 and "RANK" in env:
        return node * world + local, world, local
    return None


def _first_on_node(env: Mapping[str, str]) -> tuple[int, int, int]:
    """What `note_first_on_node` has noted, here or in a parent. Without a note, the id is -1."""
    try:
        pid, rank, nodes = map(int, env.get(_FIRST_ON_NODE, "").split())
    except ValueError:
        return -1, 0, 1
    return pid, rank, nodes


def _process_group() -> tuple[int, int] | None:
    """The rank and the world size in torch's, if there is one."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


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

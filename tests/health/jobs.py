"""Real jobs of two ranks that wait for each other at every step, and what `why` says of them."""

import contextlib
import io
import json
import os
import signal

from burn_telemetry._cli.main import main
from tests.reliability.processes import script, start

PROGRAM = """
    import ctypes, json, logging, math, resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    logging.basicConfig(level=logging.INFO, filename=os.devnull)
    rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    fault, culprit = os.environ["FAULT"], int(os.environ["CULPRIT"])
    if rank != culprit:
        fault = None
    Path(f"pid-{rank}").write_text(str(os.getpid()))

    def all_reduce(step, value):
        Path(f"{step}-{rank}.new").write_text(str(value))
        os.rename(f"{step}-{rank}.new", f"{step}-{rank}")
        while not all(os.path.exists(f"{step}-{other}") for other in range(world)):
            time.sleep(0.002)
        return sum(float(Path(f"{step}-{other}").read_text()) for other in range(world))

    def loader():
        for step in range(12):
            time.sleep(0.15 * (fault == "slow loader"))
            yield step

    def forward(step):
        time.sleep(0.01 + 0.15 * (fault == "straggler"))
        if step != 6:
            return 1.0
        logging.getLogger("app").info("about to take batch %d", step)
        Path(f"fault-{rank}").touch()
        if fault == "hang":
            time.sleep(1000)
        if fault == "hang with the GIL":
            ctypes.PyDLL(None).sleep(1000)
        if fault == "segfault":
            ctypes.string_at(0)
        if fault == "abort":
            os.abort()
        if fault == "SIGKILL":
            signal.raise_signal(SIGKILL)
        if fault == "exception":
            raise ValueError("bad batch")
        return math.nan if fault == "NaN" else 1.0

    if fault == "never opens":
        sys.exit(1)
    with bt.Run(dir="run", **json.loads(os.environ["OPTIONS"])) as run:
        Path(f"open-{rank}").touch()
        all_reduce("start", 0)
        weight = 1.0
        for step in run.timed(loader(), "data"):
            with run.span("forward"):
                loss = weight * forward(step)
            with run.span("backward"):
                weight = all_reduce(step, loss) / world
            run.log({"loss": loss}, step=step)
"""


@contextlib.contextmanager
def job(fault, culprit=1, ranks=2, **options):
    """Starts the ranks, as a launcher does."""
    program = script(PROGRAM)
    shared = {"WORLD_SIZE": ranks, "FAULT": fault, "CULPRIT": culprit}
    env = {k: str(v) for k, v in shared.items()} | {"OPTIONS": json.dumps(options)}
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(start(program, env=env | {"RANK": str(rank)}))
            for rank in range(ranks)
        ]


def end_the_rest(processes):
    """As a launcher does when one rank has ended badly."""
    for process in processes:
        if process.running():
            os.kill(process.pid, signal.SIGTERM)
        process.wait()


def command(*words, code=0):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([str(word) for word in words]) == code
    return printed.getvalue()


def why(folder="run"):
    return json.loads(command("why", folder, "--json"))

"""Real shortages, which reach further than the harness: into imports, sockets and libraries."""

import pytest

from tests.destinations.files import curve, sync
from tests.probes import python
from tests.readers import otel, tensorboard

pytestmark = pytest.mark.slow


def test_images_all_arrive_while_descriptors_come_and_go():
    done = python("""
        import resource, threading, time
        import numpy as np

        run = bt.Run([bt.TensorBoard(flush_interval=0.01)], "run", close_timeout=120)
        limits, stop = resource.getrlimit(resource.RLIMIT_NOFILE), threading.Event()

        def flicker():
            while not stop.wait(0.01):
                resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
                time.sleep(0.01)
                resource.setrlimit(resource.RLIMIT_NOFILE, limits)

        random = np.random.default_rng(0)
        (thread := threading.Thread(target=flicker)).start()
        for step in range(150):
            run.log({"seen": bt.Image(random.integers(0, 256, (32, 32, 3), np.uint8))}, step)
            time.sleep(0.005)
        stop.set()
        thread.join()
        run.close()
    """)
    assert done.returncode == 0, done.stderr
    assert [step for step, _ in tensorboard.read("run").values["seen"]] == list(range(150))


@pytest.mark.parametrize("limit", [8, 12])
def test_sync_delivers_what_a_low_limit_on_open_files_held_up(limit, tmp_path):
    with otel.Receiver(tmp_path / "received") as receiver:
        done = python(
            """
            import resource

            destination = bt.OTel(endpoint=sys.argv[1])
            resource.setrlimit(resource.RLIMIT_NOFILE, (int(sys.argv[2]),) * 2)
            with bt.Run([destination], "run", close_timeout=0.5) as run:
                for step in range(300):
                    run.log({"train/loss": step}, step)
            print(run.id)
            """,
            *(receiver.http_endpoint, limit),
        )
        assert done.returncode == 0, done.stderr
        assert sync("run", "--trust") == 0
        points = receiver.read(done.stdout.strip()).points["train/loss"]
    assert sorted(set(points)) == curve(range(300))

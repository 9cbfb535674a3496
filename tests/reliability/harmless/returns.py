"""A Hydra callback that writes down what each job returned."""

from pathlib import Path

from hydra.experimental.callback import Callback


class Returns(Callback):
    def on_job_end(self, config, job_return, **_):
        if job_return.status.name == "COMPLETED":
            Path(config.out, f"{config.seed}.returned").write_text(repr(job_return.return_value))

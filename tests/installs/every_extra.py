"""Uses each dependency as the package does, for the tests of their oldest versions."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import burn_telemetry as bt
from burn_telemetry.testing import _samples as samples

addresses = json.loads(sys.argv[1])
destinations = {
    "console": bt.Console(),
    "jsonl": bt.Jsonl(),
    "tensorboard": bt.TensorBoard(),
    "otel": bt.OTel(endpoint=addresses["http"]),
    "grpc": bt.OTel(endpoint=addresses["grpc"], protocol="grpc"),
    "wandb": bt.Wandb(mode="offline"),
    "mlflow": bt.MLflow(tracking_uri=addresses["mlflow"]),
    "sqlite": bt.MLflow(),
}
options = {"strict": True, "close_timeout": 120, "system_metrics": 0.05}
with bt.Run(destinations, "runs/all", "all", samples.CONFIG, **options) as run:
    samples.log_everything(run, Path.cwd())
    boxes = [{"xyxy": [4, 4, 30, 30], "label": "cat"}]
    run.log({"boxed": bt.Image(np.zeros((40, 40, 3), np.uint8), boxes=boxes)})
    run.log({"pandas": pd.DataFrame({"a": [1, 2]}), "arrow": pa.table({"a": [1, 2]})})
    with run.span("eval"):
        pass

with bt.Run([bt.Alerts(urls=[addresses["alerts"]])], "runs/alerting", **options) as run:
    run.alert("look at this", level="error")

for seed in range(4):
    with bt.Run([], f"runs/sweep/{seed}", config={"lr": seed // 2, "seed": seed % 2}) as run:
        run.define("loss", goal="min")
        for step in range(20):
            run.log({"loss": seed + 1 / (step + 1)}, step)
print(json.dumps(bt.load_sweep("runs/sweep").summary("loss").shape))

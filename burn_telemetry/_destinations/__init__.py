"""The destinations that ship with the package, one module or folder each."""

#: The entry point group through which other packages add destinations.
ENTRY_POINTS = "burn_telemetry.destinations"

#: Option name, which is also the module's, to the public name of the class.
BUILT_IN = {
    "console": "Console",
    "memory": "Memory",
    "jsonl": "Jsonl",
    "tensorboard": "TensorBoard",
    "otel": "OTel",
    "rerun": "Rerun",
    "wandb": "Wandb",
    "mlflow": "MLflow",
    "alerts": "Alerts",
}

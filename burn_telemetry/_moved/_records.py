from burn_telemetry._model.records import *  # noqa: F403

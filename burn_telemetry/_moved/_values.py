from burn_telemetry._model.values import *  # noqa: F403

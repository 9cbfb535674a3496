from burn_telemetry._model.errors import *  # noqa: F403

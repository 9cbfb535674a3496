from burn_telemetry._model.settings import *  # noqa: F403

from burn_telemetry._read.history import *  # noqa: F403

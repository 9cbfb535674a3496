from burn_telemetry._read.columns import *  # noqa: F403

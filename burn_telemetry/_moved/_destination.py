from burn_telemetry._destinations.base import *  # noqa: F403

"""Many runs at once: finding, ranking and tabulating them."""

from burn_telemetry._compare.leaderboard import print_leaderboard
from burn_telemetry._compare.sweep import load_sweep

__all__ = ["load_sweep", "print_leaderboard"]

"""`burn-telemetry schema`."""

from __future__ import annotations

import argparse
import json

from burn_telemetry._hydra.json_schema import experiment_schema, logger_schema


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--group",
        choices=["logger"],
        help="for a file in conf/logger, instead of an experiment file",
    )
    parser.add_argument("--json", action="store_true", help="the output is JSON in any case")


def run(args: argparse.Namespace) -> int:
    print(json.dumps(logger_schema() if args.group else experiment_schema(), indent=2))
    return 0

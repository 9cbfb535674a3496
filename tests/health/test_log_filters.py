"""The black box keeps no more of `logging` than the app's own handlers show."""

import io
import logging
import logging.handlers
import queue
from pathlib import Path

import pytest

import burn_telemetry as bt

PRIVATE = "record 0000-4711"


def scrub(record):
    record.msg, record.args = record.getMessage().replace(PRIVATE, "[patient]"), ()
    return True


class Scrubbing(logging.Formatter):
    def format(self, record):
        return super().format(record).replace(PRIVATE, "[patient]")


@pytest.fixture
def logger():
    logger = logging.Logger("clinic", logging.INFO)
    logger.addHandler(logging.StreamHandler(io.StringIO()))
    return logger


def stored(logger, finish=lambda: None):
    with bt.Run(dir="run"):
        logger.info("loading %s", PRIVATE)
        logger.info("done")
        finish()
    files = b"".join(path.read_bytes() for path in Path("run").rglob("*") if path.is_file())
    assert PRIVATE.encode() not in files
    return Path("run/journal/r0-a0.blackbox").read_bytes().decode(errors="replace")


@pytest.mark.parametrize("where", ["logger", "handler", "formatter"])
def test_what_the_app_scrubs_is_kept_scrubbed(logger, where):
    if where == "formatter":
        logger.handlers[0].setFormatter(Scrubbing())
    else:
        (logger if where == "logger" else logger.handlers[0]).addFilter(scrub)
    assert "INFO clinic: loading [patient]" in stored(logger)


def test_what_a_filter_drops_is_not_kept_and_two_handlers_give_one_line(logger):
    logger.addHandler(logging.StreamHandler(io.StringIO()))
    for handler in logger.handlers:
        handler.addFilter(lambda record: PRIVATE not in record.getMessage())
    assert stored(logger).count("clinic: done") == 1


def test_what_no_handler_shows_is_not_kept(logger):
    logger.handlers[0].setLevel(logging.ERROR)
    assert "clinic" not in stored(logger)


def test_the_filters_behind_a_queue_count(logger):
    records, handler = queue.Queue(), logger.handlers.pop()
    handler.addFilter(scrub)
    logger.addHandler(logging.handlers.QueueHandler(records))
    listener = logging.handlers.QueueListener(records, handler)
    listener.start()
    assert "loading [patient]" in stored(logger, listener.stop)

"""Filters such as `lr>=1e-3` and `model=vit,resnet`. They are parsed, and never run as code."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any

from burn_telemetry._compare.entry import STATUSES
from burn_telemetry._compare.fields import FieldTable, full_name, local_date
from burn_telemetry._compare.spelling import OverrideFunction, Word, parse_values
from burn_telemetry._model.errors import TelemetryError

Test = Callable[[Any], bool]

_CONDITION = re.compile(r"([^<>=!]+)(<=|>=|!=|==|=|<|>)(.*)", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_DATE = re.compile(r"\d{4}(-\d\d(-\d\d( \d\d(:\d\d){0,2})?)?)?")
_JOINED = re.compile(r"\s(?:and|or|&&|\|\|)\s+[^\s<>=!]+\s*[<>=!]", re.IGNORECASE)
_LONGEST = 10_000


class Condition:
    """Raises `TelemetryError` at once if `text` is none."""

    def __init__(self, text: str) -> None:
        self._text = text
        if len(text) > _LONGEST:
            raise self._error(f"it is longer than {_LONGEST:,} characters")
        if (match := _CONDITION.fullmatch(text)) is None or not match[1].strip():
            raise self._error(
                "write KEY=VALUE, or use != < <= > >=, and quote it for the shell: 'lr>=1e-3'"
            )
        self.key, self._operator, self._typed = (part.strip() for part in match.groups())
        if self._typed.startswith(tuple("<>=")):
            raise self._error("the comparisons are = != < <= > >=")
        if not self._typed:
            raise self._error("it has no value; the empty text is ''")
        if _JOINED.search(self._typed) and self._typed[0] not in "'\"":
            raise self._error("give a filter for each condition, or several values as a=1,2")
        try:
            self._values = parse_values(self._typed)
        except ValueError as error:
            raise self._error(f"{error}; put a text with such marks in quotes") from None
        if self._operator in _ORDERS and len(self._values) > 1:
            raise self._error(f"{self._operator} takes one value")

    def holds(self, table: FieldTable, rows: Iterable[int]) -> list[int]:
        """A run without the key passes only `!=`."""
        name = full_name(self.key, table)
        column, wanted = table.get(name, {}), self._operator != "!="
        test = self._test(name, column.values())
        return [row for row in rows if (row in column and test(column[row])) == wanted]

    def _test(self, name: str, present: Iterable[Any]) -> Test:
        texts = [str(value) for value in self._values]
        if name == "run.date":
            return self._date_test(texts)
        if self._operator in _ORDERS:
            return self._order_test(present)
        if name == "run.commit":
            starts = tuple(word.strip("'\" ").lower() for word in self._typed.split(","))
            return lambda commit: commit.startswith(starts)
        if name == "run.status" and (unknown := set(texts) - set(STATUSES)):
            hint = "write diverged=true" if "diverged" in unknown else f"use {', '.join(STATUSES)}"
            raise self._error(f"{min(unknown)!r} is no status: {hint}")
        tests = [self._equal_to(value) for value in self._values]
        # A text may look like a number, as the tag 1.10 does, or hold commas, as names do.
        words = {self._typed, *(word.strip() for word in self._typed.split(","))}
        if not all(isinstance(value, str | int | float) for value in self._values):
            words = {self._typed}
        elif any(quote in self._typed for quote in "'\""):
            words = set()

        def equal(value: Any) -> bool:
            return (type(value) is str and value in words) or any(test(value) for test in tests)

        return (lambda tags: any(map(equal, tags))) if name == "run.tag" else equal

    def _equal_to(self, wanted: Any) -> Test:
        if isinstance(wanted, OverrideFunction):
            return self._call_test(*wanted)
        if isinstance(wanted, Word) and {"*", "?"} & set(wanted):
            return lambda value: isinstance(value, str) and fnmatchcase(value, wanted)
        return lambda value: _equal(value, wanted)

    def _call_test(self, name: str, arguments: Sequence[Any]) -> Test:
        if name in ("choice", "glob"):
            tests = [self._equal_to(argument) for argument in arguments]
            return lambda value: any(test(value) for test in tests)
        numbers = [each for each in arguments if _is_number(each) and abs(each) < 1e300]
        if name == "interval" and len(numbers) == len(arguments) == 2:
            return lambda value: _is_number(value) and numbers[0] <= value <= numbers[1]
        if name == "range" and 1 <= len(numbers) == len(arguments) <= 3 and numbers[2:] != [0]:
            start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
            return lambda value: _is_number(value) and _in_range(value, start, stop, step)
        raise self._error("the functions are choice(a,b), glob(a*), range(1,5) and interval(0,1)")

    def _order_test(self, present: Iterable[Any]) -> Test:
        (bound,), compare = self._values, _ORDERS[self._operator]
        is_like: Test = _is_number if _is_number(bound) else lambda value: isinstance(value, str)
        if not _is_number(bound) and not isinstance(bound, str):
            raise self._error(f"{self._operator} takes a number or a text")
        given = [value for value in present if value is not None]
        if given and not any(map(is_like, given)):
            raise self._error(f"{self.key} has values such as {given[0]!r:.40}")
        return lambda value: is_like(value) and bool(compare(value, bound))

    def _date_test(self, texts: list[str]) -> Test:
        """A date stands for its whole day, month or minute: `date>2026-01` begins in February."""
        dates = [text.replace("T", " ") for text in texts]
        for date in dates:
            try:
                datetime.fromisoformat(date + "0000-01-01 00:00:00"[len(date) :])
                valid = _DATE.fullmatch(date) is not None
            except ValueError:
                valid = False
            if not valid:
                raise self._error("write a date as 2026-01-31, or 2026-01-31T14:00, in local time")
        compare = _ORDERS.get(self._operator, operator.eq)
        return lambda started: any(compare(local_date(started)[: len(d)], d) for d in dates)

    def _error(self, why: str) -> TelemetryError:
        return TelemetryError(f"cannot use the filter {self._text!r:.80}: {why}")


def select(conditions: Sequence[Condition], table: FieldTable, count: int) -> list[int]:
    """Which of the `count` runs of `table` meet all conditions."""
    rows = list(range(count))
    for condition in conditions:
        rows = condition.holds(table, rows)
    return rows


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _equal(value: Any, wanted: Any) -> bool:
    """Unlike `==`, it tells `true` from 1, and takes NaN for itself."""
    if isinstance(wanted, list):
        alike = isinstance(value, list | tuple) and len(value) == len(wanted)
        return alike and all(map(_equal, value, wanted))
    if isinstance(wanted, dict):
        alike = isinstance(value, dict) and value.keys() == wanted.keys()
        return alike and all(_equal(value[key], wanted[key]) for key in wanted)
    if isinstance(value, bool) != isinstance(wanted, bool):
        return False
    return bool(value == wanted or (value != value and wanted != wanted))


def _in_range(value: float, start: float, stop: float, step: float) -> bool:
    if not (start <= value < stop if step > 0 else stop < value <= start):
        return False
    return abs(math.remainder(value - start, step)) <= 1e-9 * abs(step)

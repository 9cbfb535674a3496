"""Filters such as `lr>=1e-3` and `model=vit,resnet`. They are parsed, and never run as code.

Commands that change or delete runs act on a filter. So what was typed is read in the light of the
values that the runs have, and whatever can be read in two ways is refused.
"""

from __future__ import annotations

import difflib
import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from burn_telemetry._compare.entry import STATUSES
from burn_telemetry._compare.fields import FieldTable, full_name, local_date
from burn_telemetry._compare.keys import text_of
from burn_telemetry._compare.spelling import (
    OverrideFunction,
    Word,
    parse_amount,
    parse_date,
    parse_duration,
    parse_values,
)
from burn_telemetry._compare.wording import listed
from burn_telemetry._model.errors import TelemetryError
from burn_telemetry._model.notices import Once

Test = Callable[[Any], bool]

_CONDITION = re.compile(r"([^<>=!]+)(<=|>=|!=|==|=|<|>)(.*)", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_QUOTED = re.compile(r"""(['"])(?:\\.|(?!\1)[^\\])*\1""", re.DOTALL)
#: What stands between two conditions, with the key of the second.
_JOINT = re.compile(
    r"(?<![\s,;&|])([\s,;&|]+(?:(?:and|or)\s+)?)[^\s,;&|<>=!]+\s*(?:[<>=]|!=)", re.I
)
_CONSTANTS = {
    **dict.fromkeys(("none", "nil", "~")),
    **dict.fromkeys(("yes", "y", "on"), True),
    **dict.fromkeys(("no", "n", "off"), False),
}
_LONGEST = 10_000


class Condition:
    """One filter, which may join several comparisons as a run's name does: `lr=0.1,seed=0`.

    Raises `TelemetryError` at once if `text` is none.
    """

    def __init__(self, text: str) -> None:
        if len(text) > _LONGEST:
            raise _error(text, f"it is longer than {_LONGEST:,} characters")
        self._text = text
        self._comparisons = [_Comparison(part) for part in _split(text)]
        self.keys = [comparison.key for comparison in self._comparisons]

    def holds(self, table: FieldTable, rows: Iterable[int]) -> list[int]:
        """Those of `rows` that meet it. A run without the key passes only `!=`."""
        comparisons, first = self._comparisons, self._comparisons[0]
        if len(comparisons) > 1:
            # The value may be a text that only looks like further conditions, as a note can.
            whole = self._text.partition(first.operator)[2].strip()
            if whole in table.get(full_name(first.key, table), {}).values():
                comparisons = [_Comparison(self._text)]
        for comparison in comparisons:
            rows = comparison.holds(table, rows)
        return list(rows)


def select(conditions: Sequence[Condition], table: FieldTable, count: int) -> list[int]:
    """Which of the `count` runs of `table` meet all conditions."""
    rows = list(range(count))
    for condition in conditions:
        rows = condition.holds(table, rows)
    return rows


def _split(text: str) -> list[str]:
    """The comparisons in `text`, which are joined by commas, spaces, semicolons, & or `and`."""
    masked = _QUOTED.sub(lambda match: "_" * len(match[0]), text)
    parts, start = [], 0
    while first := _CONDITION.match(masked, start):
        value_at = first.end() - len(first[3].lstrip())
        joint = _JOINT.search(masked, value_at + 1)
        # In `name=lr=0.1,seed=0` all that follows is the name.
        if joint is None or "=" in masked[value_at : joint.start()]:
            break
        if "|" in joint[1] or "or" in joint[1].lower():
            raise _error(text, "all conditions must hold; for either of two values write a=1,2")
        parts.append(text[start : joint.start()])
        start = joint.end(1)
    parts.append(text[start:])
    chosen = [m[1].strip() for m in map(_CONDITION.match, parts) if m and m[2] in ("=", "==")]
    if len(set(chosen)) < len(chosen):
        raise _error(text, "no run has two values for one key; for either of two write a=1,2")
    return parts


class _Comparison:
    def __init__(self, text: str) -> None:
        self._text = text
        self._once = Once()
        if (match := _CONDITION.fullmatch(text)) is None or not match[1].strip():
            raise self._error(
                "write KEY=VALUE, or use != < <= > >=, and quote it for the shell: 'lr>=1e-3'"
            )
        self.key, self.operator, self._typed = (part.strip() for part in match.groups())
        if self._typed.startswith(tuple("<>=")):
            raise self._error("the comparisons are = != < <= > >=")
        if not self._typed:
            raise self._error("it has no value; the empty text is ''")
        if self.operator in _ORDERS and re.fullmatch(r"[^'\"]*[<>].*", self._typed):
            raise self._error("write a range as two conditions: 'lr>0.01,lr<0.1'")
        try:
            self._values = parse_values(self._typed)
        except ValueError as error:
            raise self._error(f"{error}; put a text with such marks in quotes") from None
        if self.operator in _ORDERS and len(self._values) > 1:
            raise self._error(f"{self.operator} takes one value, and a number has no commas")

    def holds(self, table: FieldTable, rows: Iterable[int]) -> list[int]:
        name = full_name(self.key, table)
        column, wanted = table.get(name, {}), self.operator != "!="
        test = self._test(name, list(column.values()))
        return [row for row in rows if (row in column and test(column[row])) == wanted]

    def _test(self, name: str, present: list[Any]) -> Test:
        if name == "run.date":
            return self._date_test()
        if self.operator in _ORDERS:
            return self._order_test(name, present)
        if name == "run.commit":
            starts = tuple(word.strip("'\" ").lower() for word in self._typed.split(","))
            return lambda commit: commit.startswith(starts)
        if name == "run.status":
            return self._status_test()
        if name == "run.tag":
            equal = self._equality_test(name, [tag for tags in present for tag in tags])
            return lambda tags: any(map(equal, tags))
        return self._equality_test(name, present)

    def _status_test(self) -> Test:
        wanted = {re.sub("[ -]", "_", str(value).lower()) for value in self._values}
        if unknown := wanted - set(STATUSES):
            hint = "write diverged=true" if "diverged" in unknown else f"use {', '.join(STATUSES)}"
            raise self._error(f"{min(unknown)!r} is no status: {hint}")
        return wanted.__contains__

    def _date_test(self) -> Test:
        """A date stands for its whole day, month or minute: `date>2026-01` begins in February."""
        typed = [word.strip("'\" ") for word in self._typed.split(",")]
        dates = list(filter(None, map(parse_date, typed)))
        if len(dates) < len(typed):
            raise self._error("write a date as 2026-01-31, or 2026-01-31T14:00, in local time")
        compare = _ORDERS.get(self.operator, operator.eq)
        return lambda started: any(compare(local_date(started)[: len(d)], d) for d in dates)

    def _order_test(self, name: str, present: list[Any]) -> Test:
        (bound,), compare = self._values, _ORDERS[self.operator]
        if not _is_number(bound) and not isinstance(bound, str):
            raise self._error(f"{self.operator} takes a number or a text")
        number = self._number(bound, name, present)
        # A config may hold a number as a text, such as "7B", or "1e-3" from PyYAML.
        as_number = {v: parse_amount(v) for v in present if isinstance(v, str)}

        def reading(value: Any) -> Any:
            if number is None:
                return value if isinstance(value, str) else None
            if isinstance(value, str):
                return as_number[value]
            return value if _is_number(value) else None

        given = [value for value in present if value is not None]
        if given and all(reading(value) is None for value in given):
            raise self._unlike(given[0])
        limit = bound if number is None else number
        return lambda value: reading(value) is not None and bool(compare(reading(value), limit))

    def _equality_test(self, name: str, present: list[Any]) -> Test:
        texts = {value for value in present if isinstance(value, str)}
        is_quoted = any(quote in self._typed for quote in "'\"")
        if self._typed in texts and not is_quoted:  # it may hold commas, as names do
            return lambda value: isinstance(value, str) and value == self._typed
        self._check_commas(present)
        values = self._values
        if not is_quoted and all(type(value) in (Word, int, float) for value in values):
            # A text may look like a number, as the tag 1.10 does.
            words = [word.strip() for word in self._typed.split(",")]
            if len(words) == len(values):
                pairs = zip(words, values, strict=True)
                values = [Word(w) if w in texts else value for w, value in pairs]
                values += [
                    value for value in self._values if _is_number(value) and value in present
                ]
        meant = [each for value in values for each in self._meanings(value, name, present)]
        tests = [self._equal_to(value, present) for value in meant]
        for value, test in zip(meant, tests, strict=True):
            if not any(map(test, present)):
                self._question(value, name, present)
        return lambda value: any(test(value) for test in tests)

    def _meanings(self, wanted: Any, name: str, present: list[Any]) -> list[Any]:
        """What `wanted` stands for among the values of these runs."""
        kinds = {type(value) for value in present if value is not None}
        if isinstance(wanted, list) and kinds and not kinds & {list, tuple}:
            either = ",".join(map(text_of, wanted))
            raise self._error(f"no run has a list there; for either of several write {either}")
        texts = {value for value in present if isinstance(value, str)}
        has_switches = any(isinstance(value, bool) for value in present)
        if type(wanted) is int and wanted in (0, 1) and has_switches:
            return [wanted if any(map(_is_number, present)) else bool(wanted)]
        if wanted is None or isinstance(wanted, bool):
            spelled = [text for text in texts if text.lower() == text_of(wanted)]
            return spelled if spelled and wanted not in present else [wanted, *spelled]
        if not isinstance(wanted, Word) or {"*", "?"} & set(wanted):
            return [wanted]
        found: list[Any] = [text for text in texts if text.lower() == wanted.lower()]
        found = [str(wanted)] if wanted in found else found
        # A run's name has the option `cnn/small` as `cnn_small`.
        found = found or [text for text in texts if text.replace("/", "_") == wanted]
        constant = _CONSTANTS.get(wanted.lower(), wanted)
        if (constant is None and (None in present or not found)) or (
            isinstance(constant, bool) and has_switches
        ):
            found.append(constant)
        if found:
            return found
        if (number := self._number(wanted, name, present)) is not None:
            spelled = [text for text in texts if parse_amount(text) == number]
            return spelled if spelled and number not in present else [number, *spelled]
        words = re.split(r"\s+or\s+|[\s;|]+", wanted)
        if len(words) > 1 and any(w in texts or parse_amount(w) is not None for w in words):
            raise self._error(f"for either of several values write {','.join(words)}")
        return [wanted]

    def _number(self, wanted: Any, name: str, present: list[Any]) -> float | None:
        """The number that a value such as `1M`, `90%` or `10s` stands for, if any."""
        if not isinstance(wanted, Word):
            return wanted if _is_number(wanted) else None
        if name == "run.duration":
            return parse_duration(wanted)
        if name == "run.size":
            return parse_amount(wanted.upper().removesuffix("B"))
        if not wanted.endswith("%") or (percent := parse_amount(wanted[:-1])) is None:
            return parse_amount(wanted)
        share = float(f"{percent / 100:.12g}")
        if any(_is_number(value) and 1 < abs(value) < math.inf for value in present):
            raise self._error(f"{self.key} has values above 1, so write {percent} or {share}")
        return share

    def _check_commas(self, present: list[Any]) -> None:
        """`0,001` and `10,000` would be taken for two values each."""
        if not re.fullmatch(r"[+-]?\d{1,20}(,\d{1,20}){1,6}([eE]-?\d{1,2})?", self._typed):
            return
        readings = [parse_amount(self._typed.replace(",", mark)) for mark in (".", "")]
        if not re.fullmatch(r"[+-]?[1-9]\d{0,2}(,\d{3})+", self._typed):
            readings.pop()
        numbers = [value for value in present if _is_number(value)]
        fits = [reading for reading in readings if reading in numbers]
        is_list = all(value in numbers for value in self._values)
        if numbers and not is_list and (fits or re.search(r",0\d", self._typed)):
            hint = " or ".join(str(each) for each in fits or readings if each is not None)
            raise self._error(f"a comma stands between two values; for one number write {hint}")

    def _question(self, wanted: Any, name: str, present: list[Any]) -> None:
        """For a value that no run has: refuses a slip of the hand, and mentions any other."""
        given = [value for value in present if value is not None]
        if not given or isinstance(wanted, OverrideFunction) or wanted is None or name == "run.tag":
            return
        is_wildcard = isinstance(wanted, Word) and {"*", "?"} & set(wanted)
        kinds = {"number" if _is_number(value) else type(value).__name__ for value in given}
        own = "number" if _is_number(wanted) else "bool" if isinstance(wanted, bool) else "str"
        if own not in kinds and "str" not in kinds and not isinstance(wanted, list | dict):
            raise self._unlike(given[0])
        shown = list(dict.fromkeys(map(text_of, given)))
        if isinstance(wanted, Word) and not is_wildcard and self.operator == "!=":
            typed, spelled = wanted.lower(), {text.lower(): text for text in shown}
            near = difflib.get_close_matches(typed, spelled, 1, 0.75)
            if near and re.sub(r"\d", "", near[0]) != re.sub(r"\d", "", typed):
                raise self._error(
                    f"no run has that value, so all would pass; did you mean {spelled[near[0]]!r}? "
                    "If not, put the value in quotes"
                )
        missed = f"no run has {self.key}={text_of(wanted)}; its values are: {listed(shown, 8):.300}"
        self._once.warn(text_of(wanted), missed)

    def _equal_to(self, wanted: Any, present: list[Any]) -> Test:
        if isinstance(wanted, OverrideFunction):
            return self._call_test(*wanted, present)
        if isinstance(wanted, Word) and {"*", "?"} & set(wanted):
            pattern = wanted.lower()
            return lambda value: isinstance(value, str) and fnmatchcase(value.lower(), pattern)
        if isinstance(wanted, float) and wanted not in present:
            # A table shows six digits, and 0.9 in single precision is 0.89999998.
            return lambda value: (
                _equal(value, wanted) or (type(value) is float and float(f"{value:.6g}") == wanted)
            )
        return lambda value: _equal(value, wanted)

    def _call_test(self, name: str, arguments: Sequence[Any], present: list[Any]) -> Test:
        if name in ("choice", "glob"):
            meant = (each for given in arguments for each in self._meanings(given, "", present))
            tests = [self._equal_to(value, present) for value in meant]
            return lambda value: any(test(value) for test in tests)
        read = (self._number(each, "", present) for each in arguments)
        numbers = [each for each in read if each is not None and abs(each) < 1e300]
        if name == "interval" and len(numbers) == len(arguments) == 2:
            return lambda value: _is_number(value) and numbers[0] <= value <= numbers[1]
        if name == "range" and 1 <= len(numbers) == len(arguments) <= 3 and numbers[2:] != [0]:
            start, stop, step = (0, *numbers, 1) if len(numbers) == 1 else (*numbers, 1)[:3]
            return lambda value: _is_number(value) and _in_range(value, start, stop, step)
        raise self._error("the functions are choice(a,b), glob(a*), range(1,5) and interval(0,1)")

    def _unlike(self, example: Any) -> TelemetryError:
        return self._error(f"{self.key} has values such as {example!r:.40}")

    def _error(self, why: str) -> TelemetryError:
        return _error(self._text, why)


def _error(text: str, why: str) -> TelemetryError:
    return TelemetryError(f"cannot use the filter {text!r:.80}: {why}")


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

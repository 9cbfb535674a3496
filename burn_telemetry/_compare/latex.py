"""Tables for a paper: booktabs, rounded to their uncertainty, and with all text escaped."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence

from burn_telemetry._compare.leaderboard import setting_columns
from burn_telemetry._compare.ranking import Ranking
from burn_telemetry._compare.terminal import Column
from burn_telemetry._compare.wording import format_of
from burn_telemetry._model.formatting import number
from burn_telemetry._model.notices import printable

_ESCAPES = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    # After the end of a row these would be read as its options, and two in a row as a ligature.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
}
_DAGGER = r"$^\dagger$"
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi mathit{o} pi rho "
    "varsigma sigma tau upsilon phi chi psi omega"
)
_ESCAPES |= {chr(code): f"$\\{name}$" for code, name in enumerate(_GREEK.split(), 0x3B1)}
# What pdfLaTeX can set with its default fonts, beside ASCII.
_LETTERS = "ßøØæÆœŒłŁ°µ…"
_ACCENTS = "\u0300\u0301\u0302\u0303\u0306\u0307\u0308\u030a\u030c\u0327"


def escaped(text: str) -> str:
    """`text` as it is set. A character that pdfLaTeX has no font for becomes its code point."""
    return re.sub("-(?=-)", "-{}", "".join(map(_character, printable(text))))


def _character(sign: str) -> str:
    if sign in _ESCAPES or sign.isascii() or sign in _LETTERS:
        return _ESCAPES.get(sign, sign)
    letter, *marks = list(unicodedata.normalize("NFD", sign))
    if ord(sign) < 0x180 and letter.isascii() and marks and marks[0] in _ACCENTS:
        return sign
    return f"{{[}}U+{ord(sign):04X}{{]}}"


def table(columns: Sequence[Column], comments: Sequence[str] = ()) -> str:
    """From the columns of a table for the terminal."""
    return _tabular([_escaped_column(column) for column in columns if column.is_shown], comments)


def leaderboard(
    ranking: Ranking, top: int | None, keys: Sequence[str], comments: Sequence[str]
) -> str:
    """What tells the lines apart, and their scores. `keys` take the place of those that vary."""
    lines = ranking.groups[:top] or ranking.jobs[:top]
    leaders = [line.members[0] for line in lines]
    settings = setting_columns(ranking, top, keys, of_jobs=True)
    settings = [column for column in settings if column.is_shown]
    names = [Column("run", [line.name for line in lines])]
    columns = list(map(_escaped_column, settings or names))
    # The groups after these have lost more runs to divergence, and so cannot be the best.
    rivals = sum(g.divergence == ranking.groups[0].divergence for g in ranking.groups) or len(lines)
    for index, criterion in enumerate(ranking.criteria):
        if ranking.groups:
            found = [group.estimate(index) for group in ranking.groups[:top]]
            pairs = [(each.value, each.std) for each in found]
        else:
            averages = (job.average(ranking.stat, index) for job in ranking.jobs[:top])
            pairs = [(math.nan if value is None else value, None) for value in averages]
        title = escaped(criterion.metric) + {"min": r" $\downarrow$", "max": r" $\uparrow$"}.get(
            criterion.goal, ""
        )
        spec = format_of([run.entry for run in leaders], criterion.metric)
        cells = _score_cells(pairs, rivals, criterion.goal, spec, ranking.stat == "mean")
        columns.append(Column(title, cells, True))
    if groups := ranking.groups[:top]:
        sizes = [group.size + _DAGGER * bool(group.diverged) for group in groups]
        columns.append(Column("$n$", sizes, True))
    note = f"{_DAGGER}Ranked lower, as a run diverged." * any(group.diverged for group in groups)
    return _tabular(columns, comments, note)


def _score_cells(
    pairs: Sequence[tuple[float, float | None]],
    rivals: int,
    goal: str,
    spec: str | None,
    with_spread: bool,
) -> list[str]:
    """The best of the first `rivals` is bold."""
    values = [value for value, _ in pairs[:rivals] if math.isfinite(value)]
    best = {"min": min, "max": max}[goal](values) if goal and values else None
    cells = []
    for row, (value, spread) in enumerate(pairs):
        text = measurement(value, spread, spec, with_spread) if math.isfinite(value) else "--"
        is_best = row < rivals and value == best
        bold_math = r"\boldmath " if "^" in text else ""
        cells.append(rf"\textbf{{{bold_math}{text}}}" if is_best else text)
    return cells


def measurement(value: float, spread: float | None, spec: str | None, with_spread: bool) -> str:
    """Rounds both to the first digit of `spread`, or to its second if the first is 1 or 2.

    Without a spread, the value is in the metric's own format `spec`.
    """
    if not spread or not math.isfinite(spread):
        return re.sub("^-", "$-$", escaped(number(value, spec, digits=4)))
    is_percent = str(spec).endswith("%")
    value, spread = (100 * value, 100 * spread) if is_percent else (value, spread)
    digits, _, exponent = f"{spread:.1e}".partition("e")
    last_place = int(exponent) - (digits[0] in "12")
    magnitude = math.floor(math.log10(max(abs(value), spread)))
    power = 0 if -4 <= magnitude < 6 else magnitude

    def figures(amount: float) -> str:
        # Adding 0.0 turns the -0.0 that rounding can give into 0.0.
        scaled = round(amount, -last_place) / 10.0**power + 0.0
        return f"{scaled:.{max(0, power - last_place)}f}".replace("-", "$-$")

    text = figures(value) + (rf" $\pm$ {figures(spread)}" if with_spread else "")
    if power:
        text = rf"{f'({text})' if with_spread else text}$\times 10^{{{power}}}$"
    return text + r"\%" * is_percent


def _escaped_column(column: Column) -> Column:
    return column._replace(title=escaped(column.title), cells=list(map(escaped, column.cells)))


def _tabular(columns: Sequence[Column], comments: Sequence[str], note: str = "") -> str:
    """`columns` and the footnote hold LaTeX. The comments are for whoever writes the caption."""
    lines = [
        f"% {printable(text)}" for text in (*comments, r"Needs \usepackage{booktabs}.") if text
    ]
    if not columns:
        return "\n".join(lines)
    head, *rows = (
        " & ".join(cells) + r" \\"
        for cells in zip(*((column.title, *column.cells) for column in columns), strict=True)
    )
    alignment = "".join("r" if column.numeric else "l" for column in columns)
    lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *rows]
    foot = [rf"\multicolumn{{{len(columns)}}}{{l}}{{\footnotesize {note}}} \\"] if note else []
    return "\n".join([*lines, r"\bottomrule", *foot, r"\end{tabular}"])

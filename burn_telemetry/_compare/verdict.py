"""What a ranking comes to, in words: the winner, how sure that is, and how to run it again."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from burn_telemetry._capture.redact import REDACTED
from burn_telemetry._compare.criterion import CHOSEN, declared_goals, metric_names, result_names
from burn_telemetry._compare.entry import Entry
from burn_telemetry._compare.jobs import RankedJob
from burn_telemetry._compare.keys import (
    is_code,
    is_hidden,
    is_seed,
    override_key,
    settings_that_differ,
    text_of,
)
from burn_telemetry._compare.ranking import Group, Ranking
from burn_telemetry._compare.spelling import spelled
from burn_telemetry._compare.statistics import ALPHA, STATS, difference
from burn_telemetry._compare.wording import counted, format_of, listed
from burn_telemetry._journal import fetched
from burn_telemetry._model.formatting import number
from burn_telemetry._read.history import unknown_name

# With these, a recipe would skip or continue the run that it is meant to repeat.
_OF_ONE_LAUNCH = {
    f"telemetry.{name}" for name in ("skip_finished", "id", "resume", "dir", "attach")
}


class Verdict(NamedTuple):
    """Each text is empty where there is nothing to say."""

    #: "Ranked by ...".
    heading: str
    #: The name of the winner. None if there is none, or if the leader is a guess or provisional.
    winner: str | None
    #: "Winner: ...", or the leader worded as a guess.
    outcome: str
    #: Whether the lead over the second is within the noise, and the p-value behind that.
    lead: str
    p: float | None
    #: The arguments that run the leader again, ready for a shell.
    recipe: str
    notes: list[str]


def verdict_of(ranking: Ranking) -> Verdict:
    winner, outcome = _outcome(ranking)
    recipe = _recipe(ranking) if ranking.jobs and not _is_trade_off(ranking) else ""
    notes = [*_notes_on_choice(ranking), *_notes_on_scores(ranking), *_notes_on_runs(ranking)]
    if REDACTED in recipe:
        notes.append(f"Secrets are not stored: put yours in place of {REDACTED}.")
    return Verdict(_heading(ranking), winner, outcome, *_lead(ranking), recipe, notes)


def _heading(ranking: Ranking) -> str:
    if (criterion := ranking.criterion) is None:
        return "No metric has a goal to rank by"
    what = f"{criterion.by} {criterion.metric}"
    if criterion.returned is not None:
        what = f"the {criterion.metric} that each job returned"
    better = "lower" if criterion.goal == "min" else "higher"
    note = ", going by its name" if criterion.guessed else ""
    over = list(ranking.over)
    if any(len(job.counted) > 1 for job in ranking.jobs):
        over = list(dict.fromkeys(ranking.child_keys + over))
    average = f", {STATS[ranking.stat]} over {', '.join(over)}" if over else ""
    within = f" up to {ranking.budget}" if ranking.budget else ""
    ranked = "Provisional: ranked" if ranking.is_provisional else "Ranked"
    return f"{ranked} by {what}{within} ({better} is better{note}){average}"


def _is_trade_off(ranking: Ranking) -> bool:
    return len(ranking.criteria) > 1 and ranking.criteria[0].source == "sweeper"


def _outcome(ranking: Ranking) -> tuple[str | None, str]:
    if ranking.criterion is None or not ranking.jobs:
        return None, ""
    if _is_trade_off(ranking):
        return None, f"Best trade-offs: {listed([job.name for job in _pareto_front(ranking)])}"
    name = ranking.groups[0].name if ranking.groups else ranking.jobs[0].name
    if ranking.criterion.source == "guess":
        return None, f"A guess: {name} leads, if {ranking.criterion.metric} is what matters"
    if ranking.criterion.guessed:
        better = "lower" if ranking.criterion.goal == "min" else "higher"
        return None, f"A guess: {name} leads, if {better} {ranking.criterion.metric} is better"
    leaders = (ranking.groups or ranking.jobs)[0].members
    steps = [run.entry.diverged[1] for run in leaders if run.entry.diverged]
    doubt = f", although it diverged later, at step {min(steps)}" if steps else ""
    if ranking.groups and ranking.groups[0].diverged:
        doubt = f", although {_losses(ranking.groups[0])}"
    if ranking.is_provisional:
        return None, f"Leading so far: {name}{doubt}"
    return name, f"Winner: {name}{doubt}"


def _losses(group: Group) -> str:
    return f"{len(group.diverged)} of its {len(group.diverged + group.jobs)} runs diverged"


def _pareto_front(ranking: Ranking) -> list[RankedJob]:
    """The jobs that no other beats in one of the sweeper's objectives and equals in the rest."""
    costs = {}
    for job in ranking.jobs:
        pairs = zip(ranking.criteria, job.counted[0].scores, strict=True)
        cost = [s.value * (-1 if c.goal == "max" else 1) for c, s in pairs if s.value is not None]
        if len(cost) == len(ranking.criteria):
            costs[job] = cost
    front: list[RankedJob] = []
    for job in sorted(costs, key=costs.__getitem__):  # only an earlier one can beat a later one
        rivals = (costs[other] for other in front if costs[other] != costs[job])
        if not any(all(a <= b for a, b in zip(r, costs[job], strict=True)) for r in rivals):
            front.append(job)
    return front


def _lead(ranking: Ranking) -> tuple[str, float | None]:
    if ranking.criterion is None or len(ranking.groups) < 2:
        return "", None
    first, second = ranking.groups[:2]
    if ranking.is_better(second, first):  # it is second because of its diverged runs
        return "", None
    spec = format_of(ranking.entries, ranking.criterion.metric)
    lead = (
        f"The lead of {number(abs(first.value - second.value), spec, digits=3)} over {second.name}"
    )
    noise = "the noise of the seeds"
    if not all(map(is_seed, ranking.over)):
        noise = f"the noise over {', '.join(ranking.over)}"
    if (found := difference(first.samples(), second.samples(), ranking.stat)) is None:
        return f"{lead} cannot be told from {noise}: that takes two runs or more of each.", None
    size = "is larger than" if found.p < ALPHA else "is within"
    return f"{lead} {size} {noise} ({found.test}, p = {found.p:.2g}).", found.p


def _recipe(ranking: Ranking) -> str:
    jobs = ranking.groups[0].jobs if ranking.groups else ranking.jobs[:1]
    entry, multirun = jobs[0].runs[0].entry, []
    overrides = [word for word in entry.overrides if override_key(word) not in _OF_ONE_LAUNCH]
    words = [*overrides, *_edited_in_files(ranking, jobs[0])]
    if ranking.groups:  # the seeds that diverged are part of the result
        tried = {*jobs, *ranking.groups[0].diverged}
        jobs = [job for job in ranking.contenders if job in tried]
    for key in ranking.over:
        choices = dict.fromkeys(_typed(job, key) for job in jobs if key in job.values)
        if len(choices) > 1 and not is_code(key):
            places = [index for index, word in enumerate(words) if override_key(word) == key]
            at = places[-1] if places else len(words)
            target = words[at].partition("=")[0] if places else key
            words[at : at + 1] = [f"{target}={','.join(choices)}"]
            multirun = ["-m"]
    has_command = entry.choices or any(job.runs[0].entry.overrides for job in jobs)
    return shlex.join([*multirun, *entry.options, *words]) if has_command else ""


def _typed(job: RankedJob, key: str) -> str:
    given = [word for word in job.runs[0].entry.overrides if override_key(word) == key]
    return given[-1].partition("=")[2] if given else spelled(job.values[key])


def _edited_in_files(ranking: Ranking, job: RankedJob) -> list[str]:
    """Overrides for the settings that differ although the commands do not."""
    entry = job.runs[0].entry
    varied = {*ranking.over, *(key for other in ranking.entries for key in other.swept)}

    def command(of: Entry) -> tuple[Any, ...]:
        return (*of.options, *sorted(o for o in of.overrides if override_key(o) not in varied))

    own, typed = command(entry), {*map(override_key, entry.overrides), *varied}
    alike = [other for other in ranking.entries if other.config and command(other) == own]
    return [
        f"{key}={spelled(entry.config[key])}"
        for key in job.values
        if key in entry.config and key not in typed
        if any(text_of(other.config.get(key)) != text_of(entry.config[key]) for other in alike)
    ]


def _notes_on_choice(ranking: Ranking) -> Iterator[str]:
    criterion, entries = ranking.criterion, ranking.entries
    names = metric_names(entries)
    objectives = sorted({entry.objective for entry in entries if entry.objective})
    if criterion is None:
        if len(objectives) > 1:
            yield f"The runs' objectives differ: {listed(objectives)}."
        elif objectives and objectives[0] not in names + result_names(entries):
            yield f"telemetry.objective: {unknown_name(objectives[0], names)}"
        elif objectives:
            yield (
                f"Nothing says which way {objectives[0]} is better: give it a goal in "
                "telemetry.metrics or with run.define."
            )
    elif criterion.source == "guess":
        goals = declared_goals(entries)
        fix = "set telemetry.objective, or give a metric a goal with run.define"
        if len(rivals := [name for name in names if name in goals]) > 1:
            fix = f"several metrics have a goal ({listed(rivals, 5)}), so set telemetry.objective"
        yield f"Ranking by {criterion.metric} is a guess: {fix}."
    elif criterion.guessed and criterion.metric in names:
        yield (
            f"Only its name says which way {criterion.metric} is better. For a winner, add --goal "
            f"{criterion.goal}, or give it a goal in telemetry.metrics or with run.define."
        )
    elif criterion.source == "objective":
        if names and criterion.returned is None and criterion.metric not in names:
            yield f"telemetry.objective: {unknown_name(criterion.metric, names)}"
    elif criterion.source == "sweeper" and objectives:
        yield f"The sweeper decides; for the objective, add --metric {objectives[0]}"
    elif criterion.source == "declared":
        goals = declared_goals(entries)
        if others := [name for name in names if name in goals and name != criterion.metric]:
            yield f"Also with a goal: {listed(others, 5)}. telemetry.objective chooses among them."


def _notes_on_scores(ranking: Ranking) -> Iterator[str]:
    budget = ranking.budget
    if ranking.is_provisional and ranking.ranked and budget and budget.is_common:
        yield (
            f"Runs are still going, so this is provisional: {budget} is as far as all have got. "
            "--at sets another budget, and --where status=finished leaves the live ones out."
        )
    groups = ranking.groups
    if flattered := [group for group in groups if ranking.is_better(group, groups[0])]:
        names = [f"{group.name} ({_losses(group)})" for group in flattered]
        yield (
            f"Ranked lower in spite of a better {STATS[ranking.stat]}, which leaves out the runs "
            f"that diverged: {listed(names, 5)}."
        )
    for index, criterion in enumerate(ranking.criteria):
        logged = [run for run in ranking.ranked if criterion.metric in run.entry.values]
        blank = sum(run.scores[index].step is None for run in logged)
        if blank and criterion.by == CHOSEN:
            yield (
                f"{criterion.metric} is blank for {counted(blank, 'run')}, as it was not logged at "
                f"the step that {ranking.criteria[0].metric} picked."
            )


def _notes_on_runs(ranking: Ranking) -> Iterator[str]:
    if unknown := sum(run.entry.status == "unknown" for run in ranking.ranked):
        yield (
            f"Ranked with the status unknown: {counted(unknown, 'run')}. Nothing says whether "
            "such a run reached its end."
        )
    if hidden := [
        key for key in ranking.keys if any(is_hidden(e.swept.get(key)) for e in ranking.entries)
    ]:
        yield f"The values of {listed(hidden, 5)} are hidden, and numbered as they were swept."
    if ranking.repeats:
        yield (
            f"{counted(ranking.repeats, 'run')} left out: a repeated job counts once, with its "
            "latest run that finished."
        )
    code = next(filter(is_code, ranking.keys), None)
    if code and ranking.jobs:
        how = "are averaged all the same" if code in ranking.over else "are kept apart"
        hint = f" (--over {code} averages them)" * bool(ranking.over and code not in ranking.over)
        yield (
            f"The runs come from different code, and {how}{hint}. --diff shows the changes, and "
            "`reproduce` restores a run's code."
        )
    versions = {version for run in ranking.ranked for version in run.entry.imported}
    if len(versions) > len({version.partition(":")[0] for version in versions}):
        yield (
            "The runs come from different code: they imported different versions of a file that "
            "git does not track. --diff names it."
        )
    if unexplained := _averaged_unasked(ranking):
        yield f"Runs that are averaged also differ in {listed(unexplained, 5)}."
    for key in ranking.over:
        if key not in ranking.keys:
            yield f"{key} is the same in all runs, so there is nothing to average over."
    signalled = [run.entry for run in ranking.unranked if _returned_after_signal(run.entry)]
    if signalled and ranking.budget is None:
        folder = shlex.quote(fetched.shown(signalled[0].path or ""))
        yield (
            f"If {signalled[0].name} completed its training after the signal, `burn-telemetry edit "
            f"{folder} --completed` has it ranked. In the app, "
            'run.close("finished") says so.'
        )
    yield from _notes_on_search(ranking)


def _notes_on_search(ranking: Ranking) -> Iterator[str]:
    criterion = ranking.criterion
    if criterion is None or criterion.source != "sweeper" or not ranking.jobs:
        return
    pick = min if criterion.goal == "min" else max
    runs = [*ranking.ranked[:1], *(run for run in ranking.unranked if run.best is not None)]
    if (best := pick(runs, key=lambda run: run.best or 0)).rank is None:
        yield f"The sweeper's best is {best.entry.name}, which is not ranked: {best.cause}."


def _averaged_unasked(ranking: Ranking) -> list[str]:
    """The settings that follow from the keys averaged over, or that differ for no known reason."""
    sets: Sequence[list[RankedJob]] = [
        group.jobs for group in ranking.groups if len(group.jobs) > 1
    ]
    differing = (k for jobs in sets for k in settings_that_differ([j.runs[0].entry for j in jobs]))
    return [key for key in dict.fromkeys(differing) if key not in ranking.keys]


def _returned_after_signal(entry: Entry) -> bool:
    """Whether it may have handled a signal and gone on to its end: no exception is recorded."""
    orderly = entry.error is not None and "\n" not in entry.error
    return entry.status == "preempted" and orderly and not entry.diverged and not entry.excluded

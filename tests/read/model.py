"""The rule of docs/restarts.md once more, point by point and with every point at hand."""

from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass
class Logged:
    name: str
    step: int
    value: float
    #: Counts the `log` calls of the run and of all attached jobs.
    call: int
    attempt: int = -1
    job: int = -1
    gone: bool = False


class Progress:
    """The calls that took one name to a new highest step."""

    def __init__(self, point):
        self.lowest = self.highest = point.step
        self.calls, self.gaps = [point.call], []

    def copy(self):
        twin = Progress(Logged("", 0, 0, 0))
        vars(twin).update(vars(self), calls=[*self.calls], gaps=[*self.gaps])
        return twin


class Model:
    def __init__(self):
        self.own, self.attached, self.statuses = [], [], []
        self.calls = self.jobs = 0
        self.progress = {}
        self.start()

    @property
    def attempt(self):
        return len(self.statuses)

    def start(self):
        self.before = {name: progress.copy() for name, progress in self.progress.items()}
        self.found_attached = list(self.attached)
        self.latest, self.open, self.stretches = {}, {}, []

    def is_score(self, name):
        most = max(len(progress.calls) for progress in self.before.values())
        return name in self.before and 2 * len(self.before[name].calls) <= most

    def leads(self, name):
        calls = self.before[name].calls if name in self.before else []
        return len(calls) > 1 and not any(
            (other.calls[-1] >= calls[0] and len(other.calls) >= 2 * len(calls))
            or (other.calls[0] > calls[-1] and not self.is_score(key))
            for key, other in self.before.items()
        )

    def log(self, data, step):
        self.calls += 1
        for name, value in data.items():
            for old in self.own + self.attached:
                old.gone |= (old.name, old.step) == (name, step) and old.attempt < self.attempt
            self.own.append(point := Logged(name, step, value, self.calls, self.attempt))
            self.advance(point)
            if self.leads(name):
                self.retrain(name, step)
            self.latest[name] = step

    def advance(self, point):
        progress = self.progress.get(point.name)
        if progress is None or progress.highest < progress.lowest:
            self.progress[point.name] = Progress(point)
        elif point.step > progress.highest:
            progress.gaps.append(point.step - progress.highest)
            progress.calls.append(point.call)
            progress.highest = point.step
        else:
            progress.lowest = min(progress.lowest, point.step)

    def retrain(self, name, step):
        before, latest = self.before[name], self.latest.get(name)
        if latest is None or not 0 <= step - latest < 2 * max(before.gaps):
            self.open.pop(name, None)
        elif name in self.open:
            self.open[name][2] = step
        elif latest < before.highest and 0 < step - latest < 2 * mean(before.gaps):
            self.stretches.append(self.open.setdefault(name, [name, latest, step]))

    def retrained(self):
        """The points that lie in the stretches of this attempt so far."""
        earlier = [point for point in self.own if point.attempt < self.attempt]
        for name, low, high in self.stretches:
            inside = [point for point in earlier if low <= point.step <= high]
            leading = [point for point in inside if point.name == name]
            yield from leading
            if not any(self.covers(other, name, low, high) for other in self.stretches):
                for point in self.found_attached:
                    if low < point.step <= high and not self.was_over(point.name, name):
                        yield point
                for point in inside:
                    since = [
                        p for p in leading if p.attempt == point.attempt and p.call <= point.call
                    ]
                    if since and self.is_score(point.name):
                        yield point

    def was_over(self, name, leader):
        """Whether the name is of an earlier phase than the leader, and more than a baseline."""
        own, began = self.before.get(name), self.before[leader]
        if own is None or own.calls[-1] >= began.calls[0]:
            return False
        return len(own.calls) > 1 or own.lowest > began.lowest

    def covers(self, other, name, low, high):
        """Of stretches within each other, that of the name which began first takes the scores."""
        first, own = ((self.before[n].calls[0], n) for n in (other[0], name))
        return first < own and other[1] <= low and high <= other[2]

    def rewind(self, step, glob):
        for old in self.own + self.attached:
            old.gone |= old.step >= step and fnmatchcase(old.name, glob or "*")
        for name, progress in self.progress.items():
            if fnmatchcase(name, glob or "*"):
                for each in filter(None, (progress, self.before.get(name))):
                    each.highest = min(each.highest, step - 1)
                self.latest.pop(name, None)
                self.open.pop(name, None)

    def start_over(self):
        for old in self.own + self.found_attached:
            old.gone |= old.attempt < self.attempt
        for name, progress in self.progress.items():
            steps = [p.step for p in self.own if (p.name, p.attempt) == (name, self.attempt)]
            progress.highest = min(progress.highest, max(steps, default=-(2**63)))
        for before in self.before.values():
            before.highest = -(2**63)

    def attach(self, data, step):
        self.calls += 1
        for name, value in data.items():
            for old in self.own:
                old.gone |= (old.name, old.step) == (name, step)
            self.attached.append(Logged(name, step, value, self.calls, job=self.jobs))

    def end(self, status):
        if status == "finished" and self.attempt and self.statuses[-1] != "finished":
            for name in self.progress:
                steps = {p.step for p in self.own if (p.name, p.attempt) == (name, self.attempt)}
                for old in self.own if len(steps) > 1 else ():
                    old.gone |= old.name == name and old.step > max(steps)
            for stretch in self.open.values():
                stretch[2] = 2**63
        for point in list(self.retrained()):
            point.gone = True
        self.statuses.append(status)
        self.stretches = []

    def curve(self, name):
        retrained = set(map(id, self.retrained()))
        kept = [p for p in self.own + self.attached if p.name == name]
        kept = [p for p in kept if not p.gone and id(p) not in retrained]
        return sorted(
            (p.step, p.value)
            for p in kept
            if not any(q.step == p.step and q.job > p.job for q in kept)
        )

    def everything(self, name):
        return [(p.step, p.value) for p in self.own + self.attached if p.name == name]


def mean(numbers):
    return sum(numbers) / len(numbers)

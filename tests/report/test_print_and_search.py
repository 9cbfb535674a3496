"""What a reader types into the search, gets on paper, and is told between two jobs."""

import pytest

from burn_telemetry._process.heartbeat import this_process
from tests.compare.making import make_job, open_job, plan
from tests.report.browser import Watcher

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

RATE, DROPOUT = "optim.schedule.peak_learning_rate", "model.attention_dropout_probability"


def make_long_names():
    for job, (rate, accuracy) in enumerate([(0.1, 0.944), (0.01, 0.9), (0.001, 0.8)]):
        with open_job("s", job, {RATE: rate, DROPOUT: job / 10}) as run:
            run.define("val/accuracy", goal="max", format=".1%")
            run.log({"val/accuracy": accuracy})
    with pytest.raises(MemoryError), open_job("s", 3, {RATE: 1.0, DROPOUT: 0.5}):
        raise MemoryError("CUDA out of memory")


def test_a_search_takes_the_keys_of_labels_comparisons_and_causes(report):
    make_long_names()
    reader = report("s")
    assert reader.column("run")[0] == "plr=0.1,adp=0.0"
    for typed, rates in {
        "plr=1e-2": ["0.01"],
        "plr > 0.01": ["0.1", "1.0"],
        "peak_learning_rate<=1e-2,adp>0.1": ["0.001"],
        "plr!=0.1 finished": ["0.01", "0.001"],
        "val/accuracy>=94.4%": ["0.1"],
        "val/accuracy<0.9": ["0.001"],
        "Out of memory": ["1.0"],
    }.items():
        reader.page.fill("#search", typed)
        assert reader.column("peak_learning_rate") == rates, typed


def test_every_column_is_on_the_paper(report):
    make_long_names()
    shown = report("s", viewport={"width": 718, "height": 1000}).settled()  # A4 within its margins
    overhang = "table => table.offsetWidth - table.parentElement.clientWidth"
    assert shown.eval_on_selector("#leaderboard", overhang) > 0
    shown.emulate_media(media="print")
    assert shown.eval_on_selector("#leaderboard", overhang) <= 0


def test_between_two_jobs_a_sweep_has_no_winner_and_is_not_in_trouble(visit):
    jobs = [{"n": 0}, {"n": 1}]
    plan("s", jobs, launcher=this_process())
    make_job("s", 0, jobs[0], [0.5])
    watcher = Watcher("s")
    reader = visit(watcher.write())
    assert reader.text("#winner small") == "Leading so far"
    assert reader.text("#trouble-note") == "No run is in trouble"
    plan("s", jobs)
    watcher.show(reader)
    assert (reader.text("#winner small"), reader.texts("#failures strong")) == ("Winner", ["n=1"])

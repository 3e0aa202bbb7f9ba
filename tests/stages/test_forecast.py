"""The time that `check`, the progress line and `status` foretell."""

import re

import pytest
from running import TINY, plan_of, run_here, write_experiment

from pipeline.record.store import Record
from pipeline.stages import states
from pipeline.stages.commands.check import overview
from pipeline.stages.forecast import Pace, seconds_left
from pipeline.stages.jobs import Job, work_jobs
from pipeline.stages.progress import Progress, status
from pipeline.stages.session import Session, load_for
from pipeline.stages.states import JobState


def timed(method, dataset, pace, expected=1e9):
    return JobState(method=method, dataset=dataset, spent=pace * expected, expected=expected)


def jobs_of(folder, **changes):
    record = Record(folder / "none")
    record.plan = plan_of(folder, **changes)
    return work_jobs(record)


def said(folder, cores=1, **changes):
    experiment = load_for(write_experiment(folder, **changes), folder / "out")
    return "\n".join(overview(experiment, folder / "out", cores))


def hours(text):
    return float(re.search(r"Time: about ([\d.]+) h ", text)[1])


def test_one_slow_estimator_hardly_misleads_about_the_methods_that_have_not_run():
    pace = Pace([timed("ncl", "a", 2), timed("ncl", "b", 8), timed("mine", "a", 500)])
    asked = [("ncl", "a"), ("ncl", "c"), ("mine", "b"), ("forest", "a")]
    assert [pace.of(*pair) for pair in asked] == pytest.approx([2, 4, 500, 4])
    assert Pace([timed("ncl", "a", 100, expected=1e-4)]).of("ncl", "a") < 1.1
    assert Pace([JobState()]).of("ncl", "a") == 1


def test_a_short_stretch_of_this_run_outweighs_long_earlier_runs():
    earlier = Pace([timed("ncl", "a", 4), timed("mine", "a", 400)])
    pace = Pace([timed("ncl", "a", 1, expected=1e4)], earlier)
    assert [pace.of("ncl", "a"), pace.of("mine", "a")] == pytest.approx([1, 400 * 0.5**0.5], 1e-3)


def test_cores_share_the_work_until_one_chain_of_jobs_is_the_longest(tmp_path):
    piece = jobs_of(tmp_path)[0].pieces[:1]

    def job(name, seconds, **others):
        return Job("tune", name, "a", piece, fits=10, expected=seconds, overhead=0, **others)

    first = job("first", 100)
    left = {first: 5, job("after", 20, needs=[first.marker]): 0}
    left |= {job(str(number), 10): 0 for number in range(13)}
    left |= {Job("report", "", overhead=7): 0}
    assert [seconds_left(left, Pace([]), cores) for cores in (1, 2, 64)] == [207, 107, 77]
    assert seconds_left({job("wide", 100, threads=4): 0}, Pace([]), 2) == 50


def test_the_time_left_follows_the_pace_and_the_cores_at_work(tmp_path):
    piece = jobs_of(tmp_path)[0].pieces[:1]
    jobs = [Job("tune", name, "a", piece, fits=8, expected=3600, overhead=0) for name in "xyz"]
    running = JobState(done=2, alive_at=float("inf"))
    progress = Progress({jobs[0]: timed("ncl", "a", 4)}, dict.fromkeys(jobs[1:], running))
    assert progress.text(running=True) == "12 of 24 fits, about 3.0 h left"
    assert progress.text(running=False).endswith("about 6.0 h of work on one core left")


def test_check_follows_the_size_of_the_work_and_the_cores(tmp_path):
    def time(epochs, cores):
        space, jobs = TINY["space"] | {"epochs": epochs}, {"splits_per_job": 1}
        return hours(said(tmp_path, cores, space=space, jobs=jobs))

    once = time(10**10, 1)  # Two chains of jobs, each with four threads at most
    assert [time(10**11, 1), time(10**10, 2), time(10**10, 64)] == pytest.approx(
        [10 * once, once / 2, once / 8], rel=0.01
    )
    assert not (tmp_path / "out").exists()


def test_check_and_status_count_only_what_the_folder_lacks(tmp_path):
    assert "for the 24 fits that are left" in said(tmp_path)
    record, _ = run_here(tmp_path)
    assert "for the 0 fits that are left" in said(tmp_path)
    assert "for the 12 fits that are left" in said(tmp_path, splits={"count": 3})
    # Each split needs 1 more trial of 2 folds, and then its final fit and 3 resamples.
    tuning = TINY["tuning"] | {"trials": 5}
    assert "for the 12 fits that are left" in said(tmp_path, tuning=tuning)
    session = Session(load_for(tmp_path / "experiment.yaml", record.folder), record.folder)
    states.write_state(record.folder, session.jobs[0], earlier := timed("ncl", "friedman", 3))
    session.begin()
    assert states.other_states(record.folder, session.jobs) == [earlier]
    assert list(status(record.folder))[1].startswith("Done: 16 of 28 fits")


def test_check_learns_an_estimators_speed_from_a_smaller_run(tmp_path):
    methods = {"mine": {"estimator": "sklearn.svm.SVR", "space": {"C": {"low": 1, "high": 2}}}}
    large = {"methods": methods, "tuning": {"trials": 10**5}}
    guess = said(tmp_path, **large)
    assert "only a run shows the speed of mine" in guess
    small = jobs_of(tmp_path, methods=methods)[0]
    states.write_state(tmp_path / "out", small, timed("mine", "friedman", 10))
    known = said(tmp_path, **large)
    assert hours(known) == pytest.approx(10 * hours(guess), rel=0.02)
    assert "only a run" not in known


def test_a_request_exceeds_the_expected_time_whatever_the_settings(tmp_path):
    methods = {"ncl": {}, "forest": {}, "stack": {"blend": ["ncl", "forest"]}}
    methods |= {"lightgbm": {"space": {"learning_rate": [None, 0], "n_estimators": None}}}
    assert all(job.seconds >= 2 * job.expected > 0 for job in jobs_of(tmp_path, methods=methods))

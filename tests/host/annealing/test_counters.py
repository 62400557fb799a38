from cimcs.annealing.counters import AnnealCounters

FIRST = AnnealCounters(uploads=1, anneals=20, round_trips=300, discarded_runs=4)
SECOND = AnnealCounters(uploads=2, anneals=30, round_trips=500, discarded_runs=9)


def test_counters_addition_sums_each_field():
    expected = {"uploads": 3, "anneals": 50, "round_trips": 800, "discarded_runs": 13}
    assert (FIRST + SECOND).to_dict() == expected


def test_counters_subtraction_gives_work_between_snapshots():
    expected = {"uploads": 1, "anneals": 10, "round_trips": 200, "discarded_runs": 5}
    assert (SECOND - FIRST).to_dict() == expected

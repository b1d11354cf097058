import pytest

from tests.faults import broken
from tests.faults.audit import Violation
from tests.faults.simulation import simulate


@pytest.mark.parametrize("seeds", [range(20), range(20, 40)], ids=str)
def test_nothing_is_lost_or_doubled(seeds):
    kinds = {fault for seed in seeds for fault, _ in simulate(seed)}
    assert kinds == {
        *("crash", "error", "freeze", "stop", "rebalance", "timeout", "rollback"),
        *("expiry", "revision", "withdrawal", "wrong time", "disk full"),
        *("cache deleted", "cache cut short", "cache damaged", "cache older"),
        "cache of an aborted commit",
    }


@pytest.mark.parametrize("seed", [2204, 2576, 2652, 5852])
def test_the_audit_waits_for_a_last_merge_commit_or_timeout(seed):
    assert simulate(seed)


def test_a_seed_decides_the_whole_run():
    assert simulate(3) == simulate(3) != simulate(4)


@pytest.mark.parametrize(
    ("order", "harm"),
    [(broken.outputs_first, "[1-9][0-9]* doubled"), (broken.state_first, "^[1-9].* lost")],
)
def test_it_catches_a_broken_commit_order(order, harm):
    with order(), pytest.raises(Violation, match=harm):
        for seed in range(40):
            simulate(seed)


def test_it_catches_a_cache_that_gives_stale_rows():
    with broken.stale_cache(), pytest.raises(Violation):
        for seed in range(40):
            simulate(seed)

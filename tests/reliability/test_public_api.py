"""No documented name or signature changes by accident."""

import pytest

from reliability.public_api import DOCUMENTED, MEMBERS, SNAPSHOT, breaks, current


def test_the_snapshot_is_still_served():
    assert not [*breaks(SNAPSHOT.read_text().splitlines(), current())], "see scripts/snapshot-api"


def test_each_guarded_member_is_documented():
    assert not set(" ".join(MEMBERS.values()).split()) - DOCUMENTED


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        ("f(x, dim=0, *, eps=1e-05)", False),
        ("f(x=None, dim=0, keep=False, *, eps=1e-05, more=None)", False),
        ("f(x, dim=0, eps=1e-05)", False),
        ("g(x, dim=0, *, eps=1e-05)", True),
        ("f(input, dim=0, *, eps=1e-05)", True),
        ("f(x, dim=1, *, eps=1e-05)", True),
        ("f(x, keep=False, dim=0, *, eps=1e-05)", True),
        ("f(x, *, dim=0, eps=1e-05)", True),
        ("f(x, dim=0, *, eps=1e-05, more)", True),
        ("f(x, dim=0)", True),
    ],
)
def test_what_counts_as_a_break(new, broken):
    assert bool([*breaks(["f(x, dim=0, *, eps=1e-05)"], [new])]) == broken

"""Pins the public names, signatures and flags to `public_api.txt`. To accept a change: `python -m tests.public_api`."""

import dataclasses

import pytest

from tests.public_api import SNAPSHOT, compare, current, facts


def test_the_public_api_is_the_recorded_one():
    breaks, additions = compare(SNAPSHOT.read_text("utf-8"), current())
    report = []
    if breaks:
        report += ["BREAKS. Programs that work today may fail or act otherwise. Restore what was there:", *breaks, ""]
    if additions:
        report += ["ADDITIONS. They break nothing, but must be kept once they are released:", *additions, ""]
    if report:
        pytest.fail("\n".join([*report, "If all of this is meant, run: python -m tests.public_api"]), pytrace=False)


def counted(before, after):
    texts = ("".join(f"{key}: {fact}\n" for key, fact in facts(names).items()) for names in (before, after))
    return tuple(map(len, compare(*texts)))


@pytest.mark.parametrize(
    ("after", "breaks", "additions"),
    [
        (lambda a, b=1, *, c=2: 0, 0, 0),
        (lambda a, b=1, *, d=3, c=2: 0, 0, 1),
        (lambda a=0, b=1, *, c=2: 0, 0, 1),
        (lambda a, b=1, *, c=2, d: 0, 1, 0),
        (lambda a, b=1, *, c=2.5: 0, 1, 0),
        (lambda a, b=1, *, d=2: 0, 1, 1),
        (lambda a, *, b=1, c=2: 0, 1, 0),
        (lambda a, d=0, b=1, *, c=2: 0, 1, 1),
        (lambda a, b, *, c=2: 0, 1, 0),
    ],
)
def test_a_changed_signature_is_a_break_only_if_a_call_could_notice(after, breaks, additions):
    assert counted({"f": lambda a, b=1, *, c=2: 0}, {"f": after}) == (breaks, additions)


def test_a_lost_member_is_a_break_and_a_new_class_is_not():
    @dataclasses.dataclass
    class Bare:
        x: int

    class Full(Bare):
        size = property(len)

        def grow(self, by): ...

    assert counted({"A": Full}, {"A": Bare}) == (3, 0)
    assert counted({}, {"A": Bare}) == (0, 3)

"""Seeded mutations of valid input: no parser crashes, hangs or allocates out of proportion."""

from collections import Counter
from random import Random

import pytest

from tests.fuzz.targets import TARGETS, Target, check

ROUNDS = {"frame": 500, "message": 1500, "batch": 3000, "segment": 150}
EDGES = [b"\0", b"\x7f", b"\x80", b"\xff", b"\xff\xff\xff\xff\x07", b"\xfe\xff\xff\xff\x0f"]
EDGES += [b"\x7f\xff\xff\xff", b"\x05\xff\xff\xff", b"\x00\x0f\x00\x00", b"\xff" * 8]


def mutate(data, random):
    data = bytearray(data)
    for _ in range(random.choice((1, 1, 2, 4))):
        at = random.randrange(len(data) + 1)
        piece = random.choice([*EDGES, random.randbytes(1), data[random.randint(0, at) :][:30]])
        replaced = random.choice([len(piece)] * 5 + [0, 1, len(data)])
        data[at : at + replaced] = piece
    return bytes(data)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
@pytest.mark.parametrize("name", TARGETS)
def test_mutated_input_is_accepted_or_refused_within_a_bound_on_memory(name, seed):
    target, random, outcomes = TARGETS[name], Random(seed), Counter()
    seeds = target.seeds()
    assert all(target.parse(each) for each in seeds)
    for _ in range(ROUNDS[name]):
        data = mutate(random.choice(seeds), random)
        try:
            outcomes[check(target, data)] += 1
        except Exception as error:
            error.add_note(f"the input was {data.hex()}")
            raise
    assert outcomes[True] and outcomes[False]


def test_a_parser_that_believes_a_length_would_be_caught():
    credulous = Target(lambda data: bool(bytearray(int.from_bytes(data))), list, 16 << 10)
    with pytest.raises(AssertionError, match="bytes of memory"):
        check(credulous, b"\x00\x0f\x00\x00")

"""Running a user's test again and again, each time with a fault at another moment.

Read `search` first. It plans `faults` from the `moments` of a run without any, and each further
run is a `trial`, in which a `script` deals them. For a run that fails, `effects` finds what
followed at the broker, and `explanation` puts that in words. `in_pytest` and `in_command`
are the two front ends.
"""

NODES = 3  # the fewest that keep their quorum and take writes while one is down
RUNS, SECONDS, TIMEOUT = 100, 120, 60  # the usual budget

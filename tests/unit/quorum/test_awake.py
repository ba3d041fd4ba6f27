from tinybroker.quorum.awake import AwakeClock


class Machine:
    """A clock and its one timer."""

    def __init__(self):
        self.now_ms = 0

    def monotonic_ms(self):
        return self.now_ms

    def later(self, delay_ms, callback):
        self.due_ms, self.callback = self.now_ms + delay_ms, callback

    def run(self, duration_ms):
        end_ms = self.now_ms + duration_ms
        while self.due_ms <= end_ms:
            self.now_ms = max(self.now_ms, self.due_ms)
            self.callback()
        self.now_ms = end_ms


def test_time_counts_in_full_while_the_process_runs():
    machine = Machine()
    awake = AwakeClock(machine, machine)
    machine.run(5030)
    assert awake.now_ms() == 5030


def test_an_hour_of_sleep_counts_as_a_moment_even_before_any_timer_has_fired():
    machine = Machine()
    awake = AwakeClock(machine, machine)
    machine.now_ms += 3_600_000
    woken_ms = awake.now_ms()
    assert woken_ms < 200
    machine.run(1000)
    assert awake.now_ms() == woken_ms + 1000

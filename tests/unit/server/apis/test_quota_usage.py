import pytest

from tinybroker.log.sampled_rate import RateWindows, SampledRate
from tinybroker.metadata.quotas import QuotaEntity
from tinybroker.server.apis.quotas import usage
from tinybroker.server.apis.quotas.usage import QuotaUsage, quotas_of

WINDOWS = RateWindows(11, 1000)
RATE = "producer_byte_rate"


def test_a_burst_may_use_all_windows_but_one():
    rate = SampledRate()
    rate.record(1000, 0, WINDOWS)
    assert rate.excess_ms(100, 0, WINDOWS) == 0
    assert rate.excess_ms(100, 0, WINDOWS, more=250) == 2500
    assert rate.excess_ms(100, 400, WINDOWS, more=250) == 2100
    assert rate.excess_ms(100, 11_000, WINDOWS, more=1000) == 0


@pytest.mark.parametrize("size", [100, 1000, 5000])
def test_a_client_that_pauses_as_told_keeps_to_its_quota(size):
    rate, now_ms, sent = SampledRate(), 0, 0
    while now_ms < 600_000:
        rate.record(size, now_ms, WINDOWS)
        sent += size
        now_ms += 1 + int(rate.excess_ms(10_000, now_ms, WINDOWS))
    assert sent / 600 == pytest.approx(10_000, rel=0.1)


def test_the_most_specific_entity_decides_each_quota():
    order = [("u", "c"), ("u", None), ("u", ""), (None, "c"), (None, None), (None, "")]
    order += [("", "c"), ("", None)]
    stored = {QuotaEntity(*names): {RATE: n} for n, names in enumerate(order, 1)}
    stored[QuotaEntity("other")] = {RATE: 99}
    stored[QuotaEntity("", None)]["request_percentage"] = 50
    for number, names in enumerate(order, 1):
        found = quotas_of(stored, "u", "c")
        assert (found[RATE].limit, found["request_percentage"].limit) == (number, 50)
        del stored[QuotaEntity(*names)]
    assert quotas_of(stored, "u", "c") == {}


@pytest.mark.parametrize(
    ("entity", "sharers"),
    [
        (QuotaEntity(None, ""), [("u", "c"), ("u", "d")]),
        (QuotaEntity("", None), [("u", "c"), ("v", "c")]),
        (QuotaEntity(None, None), [("u", "c")]),
    ],
)
def test_clients_share_a_quota_by_the_parts_of_its_entity(entity, sharers):
    rates = QuotaUsage()

    def rate_of(client):
        return rates.rate_of(quotas_of({entity: {RATE: 1}}, *client)[RATE], 0, WINDOWS)

    clients = [(user, client_id) for user in "uv" for client_id in "cd"]
    assert [each for each in clients if rate_of(each) is rate_of(("u", "c"))] == sharers


def test_clients_beyond_the_bound_share_a_rate_until_others_are_idle(monkeypatch):
    monkeypatch.setattr(usage, "MAX_RATES", 2)
    rates, stored = QuotaUsage(), {QuotaEntity("", None): {RATE: 1}}

    def total_after_use(client_id, now_ms):
        rate = rates.rate_of(quotas_of(stored, "u", client_id)[RATE], now_ms, WINDOWS)
        rate.record(1, now_ms, WINDOWS)
        return rate.total

    assert [total_after_use(name, 0) for name in "abcde"] == [1, 1, 1, 2, 3]
    assert [total_after_use(name, 11_000) for name in "fg"] == [1, 1]

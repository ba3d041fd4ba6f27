"""Which quota holds for a client, and how much of it has been used. No I/O and no clock."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

from tinybroker.log.sampled_rate import RateWindows, SampledRate
from tinybroker.metadata.quotas import ABSENT, QuotaEntity, candidates

MAX_RATES = 10_000


class ClientQuota(NamedTuple):
    """One quota as it holds for one client. All clients with the same `sharers` use it together."""

    name: str
    limit: float
    entity: QuotaEntity
    sharers: int  # a hash, since a client id may be 32 KiB long


def quotas_of(
    stored: Mapping[QuotaEntity, Mapping[str, float]], user: str, client_id: str
) -> dict[str, ClientQuota]:
    """By name. A default gives each user or client id that it stands for an amount of its own."""
    found: dict[str, ClientQuota] = {}
    for entity in candidates(user, client_id):
        for name, limit in stored.get(entity, {}).items():
            if name not in found:
                sharers = (
                    name,
                    None if entity.user == ABSENT else user,
                    None if entity.client_id == ABSENT else client_id,
                )
                found[name] = ClientQuota(name, limit, entity, hash(sharers))
    return found


class QuotaUsage:
    """The rates of the clients that were active lately.

    Beyond `MAX_RATES`, newcomers share one rate for each stored quota, so none escapes its limit.
    """

    def __init__(self) -> None:
        self._rates: OrderedDict[object, SampledRate] = OrderedDict()  # least recently used first

    def rate_of(self, quota: ClientQuota, now_ms: int, windows: RateWindows) -> SampledRate:
        rates = self._rates
        key: object = quota.sharers
        if key not in rates and len(rates) >= MAX_RATES:
            oldest = next(iter(rates.values()))
            oldest.expire(now_ms, windows)
            if oldest.total:
                key = quota.name, quota.entity
            else:
                rates.popitem(last=False)
        if key in rates:
            rates.move_to_end(key)
        else:
            rates[key] = SampledRate()
        return rates[key]

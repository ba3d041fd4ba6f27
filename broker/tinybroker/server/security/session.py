"""One connection's authentication, from its first byte until its principal is known."""

from tinybroker.ports.clock import Clock
from tinybroker.server.security import mechanisms
from tinybroker.server.security.access import Access
from tinybroker.server.security.listener import ListenerPolicy
from tinybroker_protocol.errors import ErrorCode, KafkaError


class AuthenticationSession:
    """The state of that exchange. `principal` is set once, and only after proof."""

    def __init__(self, policy: ListenerPolicy, clock: Clock) -> None:
        self.policy = policy
        self.principal = ""  # until it is known
        self.access: Access | None = None  # once it has been let in
        self.failure = ""  # once set, the connection ends after the answer that says so
        # After SaslHandshake v0, tokens come without a request around them.
        self.bare_tokens = False
        self._clock = clock
        self._mechanism: mechanisms.Mechanism | None = None

    @property
    def has_mechanism(self) -> bool:
        return self._mechanism is not None

    def choose(self, mechanism: str, *, bare_tokens: bool) -> None:
        """Raises `KafkaError`."""
        if self.principal or self.has_mechanism:
            raise KafkaError(ErrorCode.ILLEGAL_SASL_STATE)
        if mechanism not in self.policy.mechanisms:
            self.failure = f"the listener does not offer {mechanism[:40]!r}"
            raise KafkaError(ErrorCode.UNSUPPORTED_SASL_MECHANISM)
        self._mechanism = mechanisms.begin(mechanism, self.policy.mechanisms[mechanism])
        self.bare_tokens = bare_tokens

    async def answer(self, token: bytes) -> bytes:
        """Raises `KafkaError`."""
        assert self._mechanism is not None and not self.principal
        try:
            answer = await self._mechanism.answer(token)
        except mechanisms.SaslAuthenticationError as rejection:
            self.failure = str(rejection)
            await self._clock.sleep(self.policy.failure_delay_ms)
            raise KafkaError(ErrorCode.SASL_AUTHENTICATION_FAILED, str(rejection)) from None
        if self._mechanism.user is not None:
            self.principal = f"User:{self._mechanism.user}"
        return answer

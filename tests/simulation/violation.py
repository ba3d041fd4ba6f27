"""What a simulation fails with."""


class Violation(Exception):
    """`kind` names the promise that was broken, in a few words that tests can compare."""

    def __init__(self, kind, detail):
        super().__init__(kind, detail)
        self.kind = kind
        self.detail = detail

    def __str__(self):
        return f"{self.kind}: {self.detail}"

    @classmethod
    def of(cls, kind, detail, cause):
        violation = cls(kind, detail if cause is None else f"{detail}: {cause!r}")
        violation.__cause__ = cause
        return violation

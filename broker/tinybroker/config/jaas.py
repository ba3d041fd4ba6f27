"""The text of `sasl.jaas.config`: login modules and their options."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_STRING = r'"(?:[^"\\]|\\.)*"' + r"|'(?:[^'\\]|\\.)*'"
_TOKEN = re.compile(rf"""\s+|//[^\n]*|/\*.*?\*/|({_STRING}|[=;]|[^\s=;"']+|.)""", re.DOTALL)
_FLAGS = ("required", "requisite", "sufficient", "optional")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_MODULES = {
    "PLAIN": "org.apache.kafka.common.security.plain.PlainLoginModule",
    "SCRAM": "org.apache.kafka.common.security.scram.ScramLoginModule",
}
_OF_MISSING_MECHANISMS = (".Krb5LoginModule", ".OAuthBearerLoginModule")  # they name no user


class LoginModule(NamedTuple):
    family: str  # PLAIN or SCRAM
    options: Mapping[str, str]

    def __repr__(self) -> str:
        return f"LoginModule({self.family})"  # the options are passwords


Jaas = tuple[LoginModule, ...]


def read_jaas(text: str) -> Jaas:
    """Raises `ValueError`, whose message quotes nothing of the text."""
    modules = []
    words: list[str] = []
    for token in filter(None, _TOKEN.findall(text)):
        if token == ";":
            if not (words and words[0].endswith(_OF_MISSING_MECHANISMS)):
                modules.append(_module(words))
            words = []
        else:
            words.append(token)
    if words:
        raise ValueError("it does not end with a semicolon")
    return tuple(modules)


def write_jaas(mechanism: str, options: Mapping[str, str]) -> str:
    pairs = " ".join(f"{_key(name)}={_quote(value)}" for name, value in options.items())
    return f"{_MODULES[mechanism[:5]]} required {pairs};"


def login_of(jaas: Jaas, mechanism: str) -> tuple[str, str] | None:
    """The `username` and `password`, by preference of the mechanism's own module."""
    for module in sorted(jaas, key=lambda each: not mechanism.startswith(each.family)):
        if "username" in module.options:
            return module.options["username"], module.options["password"]
    return None


def users_of(jaas: Jaas) -> dict[str, str]:
    """Passwords by name, of each `user_NAME`."""
    return {
        name.removeprefix("user_"): password
        for module in jaas
        for name, password in module.options.items()
        if name.startswith("user_")
    }


def _module(words: list[str]) -> LoginModule:
    if len(words) < 2 or words[1].lower() not in _FLAGS:
        raise ValueError('expected MODULE required NAME="VALUE" ...;')
    family = next((key for key, name in _MODULES.items() if words[0].endswith(name)), None)
    if family is None:
        raise ValueError(f"the login module must be {' or '.join(_MODULES.values())}")
    names, signs, values = words[2::3], words[3::3], words[4::3]
    if len(names) != len(values) or any(sign != "=" for sign in signs):
        raise ValueError('each option must be NAME="VALUE"')
    options = dict(zip(map(_unquote, names), map(_unquote, values), strict=True))
    if ("username" in options) != ("password" in options):
        raise ValueError("username and password go together")
    return LoginModule(family, options)


def _unquote(word: str) -> str:
    if word[0] not in "\"'":
        return word
    if len(word) == 1:
        raise ValueError("a quotation mark is not closed")
    return re.sub(r"(?s)\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), word[1:-1])


def _key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _quote(name)


def _quote(text: str) -> str:
    for plain, escaped in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("\r", "\\r")):
        text = text.replace(plain, escaped)
    return f'"{text}"'

"""A router's rule, such as ``Host(`a.example`) && PathPrefix(`/api`)``, as a condition."""

import re

from gateaudit.policies.gateways.building import (
    equals,
    escaped,
    fits,
    hosts,
    in_networks,
    is_sent,
    starts_with,
)
from gateaudit.policies.gateways.conditions import Condition, both, either, negated
from gateaudit.policies.gateways.values import (
    HOST,
    METHOD,
    PATH,
    InexpressibleError,
    Subject,
    header,
)

_TEXT = r'`[^`]*`|"(?:[^"\\]|\\.)*"'
_TOKEN = re.compile(rf"\s*(&&|\|\||[!()]|\w+\s*\((?:\s*(?:{_TEXT})\s*,?)*\s*\)|\S)")
_PLACEHOLDER = re.compile(r"\{[A-Za-z_]\w*(?::((?:[^{}]|\{[^{}]*\})*))?\}")
_MOST_TOKENS = 300


def condition_of(rule: str) -> Condition:
    tokens = _TOKEN.findall(rule)[::-1]
    if "${" in rule or "{{" in rule or not 0 < len(tokens) <= _MOST_TOKENS:
        raise InexpressibleError("a rule that is filled in elsewhere, or very long")
    found = _any(tokens)
    if tokens:
        raise InexpressibleError("a rule that cannot be read")
    return found


def _takes(tokens: list[str], token: str) -> bool:
    return tokens[-1:] == [token] and bool(tokens.pop())


def _any(tokens: list[str]) -> Condition:
    parts = [_all(tokens)]
    while _takes(tokens, "||"):
        parts.append(_all(tokens))
    return either(*parts)


def _all(tokens: list[str]) -> Condition:
    parts = [_one(tokens)]
    while _takes(tokens, "&&"):
        parts.append(_one(tokens))
    return both(*parts)


def _one(tokens: list[str]) -> Condition:
    if _takes(tokens, "!"):
        return negated(_one(tokens))
    if _takes(tokens, "("):
        inner = _any(tokens)
        if _takes(tokens, ")"):
            return inner
    elif tokens and (texts := re.findall(_TEXT, call := tokens.pop())):
        values = [e[1:-1] if e[0] == "`" else re.sub(r"\\(.)", r"\1", e[1:-1]) for e in texts]
        return _matcher(call.partition("(")[0].strip().lower(), values)
    raise InexpressibleError("a rule that cannot be read")


def _matcher(name: str, values: list[str]) -> Condition:
    """Those of versions 2 and 3."""
    first, rest = values[0], values[1:]
    if name in ("host", "hostheader"):
        return hosts(values)
    if name == "hostregexp":
        own = (f"^{_filled(e, '[^.]+')}$" if _PLACEHOLDER.search(e) else e for e in values)
        return either(*(fits(HOST, each) for each in own))
    if name in ("path", "pathprefix"):
        return either(*(_path(each, is_whole=name == "path") for each in values))
    if name == "pathregexp":
        return fits(PATH, first)
    if name == "method":
        return equals(METHOD, values, any_case=True)
    if name == "clientip":
        return in_networks(values)
    if name == "query" and "=" in first:
        pairs = (each.partition("=") for each in values)
        return both(*(equals(Subject("query", key), [value]) for key, _, value in pairs))
    subject = Subject("query", first) if name.startswith("query") else header(first)
    if name in ("header", "headers", "query"):
        return equals(subject, rest) if rest else is_sent(subject)
    if name in ("headerregexp", "headersregexp", "queryregexp") and rest:
        return both(is_sent(subject), fits(subject, rest[0]))
    raise InexpressibleError("a matcher that a policy does not have")


def _path(text: str, *, is_whole: bool) -> Condition:
    if _PLACEHOLDER.search(text):
        return fits(PATH, f"^{_filled(text, '[^/]+')}{'$' * is_whole}")
    return equals(PATH, [text]) if is_whole else starts_with(PATH, text)


def _filled(template: str, usual: str) -> str:
    """Version 2 writes a part that varies as `{name}` or `{name:regex}`."""
    pieces = enumerate(_PLACEHOLDER.split(template))
    return "".join(f"(?:{each or usual})" if at % 2 else escaped(each) for at, each in pieces)

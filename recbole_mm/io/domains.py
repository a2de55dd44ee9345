"""A run has one or more named domains. Files and the console leave out the name of an only one."""

from collections.abc import Mapping
from typing import Any

MAIN = "main"  # the only domain of an ordinary dataset
PAIR = ("source", "target")


def other_than(domain: str) -> str:
    return PAIR[1 - PAIR.index(domain)]


def flattened(by_domain: Mapping[str, Any]) -> Any:
    return by_domain[MAIN] if MAIN in by_domain else dict(by_domain)


def unflattened(content: Mapping[str, Any]) -> dict[str, Any]:
    return {name: content[name] for name in PAIR} if set(PAIR) <= content.keys() else {MAIN: content}


def labelled(domain: str, name: str) -> str:
    """The name of one domain's column or array: "recall@20", or "target/recall@20"."""
    return name if domain == MAIN else f"{domain}/{name}"


def columns(by_domain: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    return {labelled(domain, name): value for domain, part in by_domain.items() for name, value in part.items()}

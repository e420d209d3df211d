"""A subject's name together with the types that travel on it."""

from dataclasses import dataclass
from typing import Generic, TypeVar

Message = TypeVar("Message")
Request = TypeVar("Request")
Reply = TypeVar("Reply")


@dataclass(frozen=True)
class Topic(Generic[Message]):
    """Published to whoever listens, at most once."""

    subject: str
    message: type[Message]


@dataclass(frozen=True)
class Call(Generic[Request, Reply]):
    """Asked of one service, which answers."""

    subject: str
    request: type[Request]
    reply: type[Reply]

"""What all requests share."""

from urllib.parse import quote

from ...model.errors import BadInput
from ..transport import Transport

SLOW_S = 120.0


def segment(name: str) -> str:
    if not name:
        raise BadInput("the name is empty")
    return quote(name, safe="", errors="replace")


class Requests:
    def __init__(self, transport: Transport) -> None:
        self._transport, self._call = transport, transport.call

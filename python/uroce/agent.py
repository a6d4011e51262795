"""The device's side of docs/agent-protocol.md."""

from typing import Any


class Unsupported(Exception):
    """The device cannot do what was asked, so the case is skipped. The text says why."""


class Agent:
    """Answers `uroce conform`. A subclass has a coroutine for each request that the device can
    serve, such as `async def read(self, offset, length, **rest)`.

    Fields are numbers, except that `data` is bytes and `needs` is a list of names. The coroutine
    returns the reply's fields as a dict, or None if there are none.
    """

    async def answer(self, request: str) -> str:
        name, *words = request.split()
        fields: dict[str, Any] = {}
        for key, _, value in (word.partition("=") for word in words):
            fields[key] = (bytes.fromhex(value) if key == "data" else
                           value.replace(",", " ").split() if key == "needs" else int(value))
        if not hasattr(self, name):
            return f"unsupported the agent has no `{name}`"
        try:
            reply = await getattr(self, name)(**fields) or {}
        except Unsupported as reason:
            return f"unsupported {reason}"
        return "ok" + "".join(f" {key}={bytes(value).hex() if key == 'data' else int(value)}"
                              for key, value in reply.items())

"""How a data key is stored: wrapped, if there is a master key, and always in the same size."""

WRAPPED_BYTES = 68

_KEY_BYTES = 32


class KeyWrapper:
    def wrap(self, key_id: int, key: bytes) -> bytes:
        return key.rjust(WRAPPED_BYTES, b"\0")

    async def unwrap(self, stored: dict[int, bytes]) -> dict[int, bytes]:
        return {key_id: key[-_KEY_BYTES:] for key_id, key in stored.items()}

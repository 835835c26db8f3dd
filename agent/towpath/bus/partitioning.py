"""Which partition a key belongs to. Here, and not from aiokafka, so that SQLite users never import that."""

from functools import lru_cache

_WORD = 0xFFFFFFFF
_MIXER = 0x5BD1E995
_KAFKA_SEED = 0x9747B28C


@lru_cache(maxsize=4096)
def partition_of(key: str, partitions: int) -> int:
    """As Kafka's Java client does it."""
    return (_murmur2(key.encode()) & 0x7FFFFFFF) % partitions


def _murmur2(data: bytes) -> int:
    state = _KAFKA_SEED ^ len(data)
    whole = len(data) - len(data) % 4
    for start in range(0, whole, 4):
        block = int.from_bytes(data[start : start + 4], "little") * _MIXER & _WORD
        state = (state * _MIXER ^ (block ^ block >> 24) * _MIXER) & _WORD
    if tail := data[whole:]:
        state = (state ^ int.from_bytes(tail, "little")) * _MIXER & _WORD
    state = (state ^ state >> 13) * _MIXER & _WORD
    return state ^ state >> 15

import threading
from dataclasses import replace

from towpath.bus import topics
from towpath.bus.interface import Partition, Record
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import KEY_HEADER, SIGNATURE_HEADER
from towpath.coordinator.verify_ahead import verified_ahead


def signed_by(key):
    headers = {KEY_HEADER: key.public, SIGNATURE_HEADER: key.sign(b"status")}
    return Record(Partition(topics.STATUS), 0, "shop", b"status", headers)


def test_only_a_known_keys_own_signature_counts_as_verified():
    good = signed_by(key := PrivateKey())
    bad = [
        signed_by(PrivateKey()),
        replace(good, value=b"altered"),
        replace(good, value=None),
        replace(good, headers={KEY_HEADER: key.public}),
        replace(good, headers={}),
    ]
    records = [good] * 20 + [*bad, good]
    turns = verified_ahead(records, {key.public})
    next(turns)
    for thread in threading.enumerate():
        if thread.name == "verify-ahead":
            thread.join()

    rest = list(turns)
    assert [record for record, _ in rest] == records[1:]
    assert [is_verified for _, is_verified in rest[-7:]] == [True, *[False] * len(bad), True]

"""A later entry's signature stands for those that it links to, and for nothing else."""

import json
from dataclasses import replace

import pytest

from tests.client.audit.journals import PIPELINE, Journal
from tests.client.audit.test_large_entries import history
from towpath.bus import signatures, topics
from towpath.bus.keys import PrivateKey, is_signed_by
from towpath.bus.signatures import KEY_HEADER, SIGNATURE_HEADER, Signer
from towpath.client.audit.export import export_once
from towpath.client.journal import links
from towpath.client.journal.checkpoints import parts_of
from towpath.model.base import content_hash
from towpath.model.errors import PermanentError
from towpath.rules.partition import PartitionState


@pytest.fixture
def journal():
    return Journal(f"{PIPELINE}release shop 1\nrelease shop 2")


@pytest.fixture
def store(new_journal):
    async def stored_with(messages):
        await (stored := new_journal(partitions=1)).store(messages)
        return stored

    return stored_with


def forged(message, **fields):
    return replace(message, value=json.dumps(json.loads(message.value) | {"id": "forged", **fields}).encode())


def signed_by(key, message):
    return replace(message, headers={KEY_HEADER: key.public, SIGNATURE_HEADER: key.sign(message.value)})


async def test_few_signatures_are_verified(journal, store, monkeypatch):
    stored, verified = await store(journal.messages), []

    def counting(*arguments):
        verified.append(arguments)
        return is_signed_by(*arguments)

    for module in (signatures, links):
        monkeypatch.setattr(module, "is_signed_by", counting)

    assert await history(stored) == [one.id for one in journal.events]
    assert 0 < len(verified) < len(journal.events) / 10


@pytest.mark.parametrize("has_own_key", [False, True])
async def test_forged_entries_that_link_well_are_skipped_wherever_they_stand(
    journal, store, has_own_key, monkeypatch
):
    monkeypatch.setattr(links, "LONGEST_RUN", 5)
    messages, stranger = [], PrivateKey()
    for message, event in zip(journal.messages, journal.events, strict=True):
        first = forged(message)
        pair = [first, forged(first, position=event.position + 1, previous=content_hash(first.value))]
        if messages:
            messages += [signed_by(stranger, one) for one in pair] if has_own_key else pair
        messages.append(message)

    assert await history(await store(messages)) == [one.id for one in journal.events]


async def test_a_hash_in_an_entrys_text_covers_nothing(journal, store):
    *earlier, last = journal.messages
    forgery = forged(last)
    fields = json.loads(last.value)
    fields["data"]["previous"] = content_hash(forgery.value)
    quoting = signed_by(journal.signer.key, replace(last, value=json.dumps(fields).encode()))

    assert await history(await store([*earlier, forgery, quoting])) == [one.id for one in journal.events]


async def test_what_a_former_key_signs_later_covers_nothing(journal, store):
    *earlier, last = journal.messages
    forgery, former, present = forged(last), journal.signer.key, Signer(PrivateKey(), "towpath", "test")
    cover = signed_by(former, forged(last, previous=content_hash(forgery.value)))
    state = PartitionState(signers={former.public: len(journal.messages) + 1})
    checkpoint = [present.message(topics.CHECKPOINTS, "0", part, 0) for part in parts_of(state, 0)]
    stored = await store([*earlier, forgery, last, cover, *checkpoint])
    stored.settings = stored.settings.model_copy(update={"coordinator_keys": [present.key.public]})

    assert await history(stored) == [one.id for one in journal.events]


async def test_an_altered_entry_stops_a_reader(journal, store):
    messages = list(journal.messages)
    messages[-3] = forged(messages[-3])

    with pytest.raises(PermanentError, match="entries were lost or altered"):
        await history(await store(messages))


async def test_no_export_is_made_of_an_entry_whose_own_signature_is_damaged(journal, store, tmp_path):
    messages = list(journal.messages)
    messages[-3] = replace(messages[-3], headers=messages[-2].headers)
    stored = await store(messages)

    with pytest.raises(PermanentError, match="entries were lost or altered"):
        await export_once(stored.settings, stored.signer, tmp_path / "export.jsonl")

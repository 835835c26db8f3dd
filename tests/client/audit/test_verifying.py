import random
from dataclasses import replace

import pytest

from tests.client.audit.journals import PIPELINE, Journal
from tests.support.sandbox import towpath
from towpath.bus import topics
from towpath.bus.interface import Message
from towpath.bus.keys import PrivateKey
from towpath.bus.signatures import Signer
from towpath.client.audit.export import verify_bus, verify_export, witnesses_in
from towpath.client.audit.export_file import SEAL, Trust, line_of
from towpath.client.installation import connect
from towpath.client.journal.checkpoints import parts_of
from towpath.model.errors import InputError
from towpath.model.events.storage import ExportSealed


def trust_in(journal):
    return Trust([journal.signer.key.public], [], "towpath")


def found(verification):
    assert verification.intact == (not verification.flaws)
    return [(one.kind, one.chain, one.first, one.last) for one in verification.flaws]


def index_of(journal, position):
    return [(one.subject, one.position) for one in journal.events].index(("shop", position))


def alter(journal, at):
    journal.messages[at] = replace(
        journal.messages[at], value=journal.messages[at].value.replace(b"2026", b"2025")
    )


def remove_three(journal, at):
    del journal.messages[at : at + 3]


def swap(journal, at):
    journal.messages[at : at + 2] = reversed(journal.messages[at : at + 2])


def forge(journal, at):
    journal.messages[at] = Signer(PrivateKey(), "towpath", "x").seal(
        topics.JOURNAL, "shop", journal.events[at]
    )


def sign_anew(journal, at):
    event = journal.events[at].model_copy(update={"id": "other"})
    journal.messages[at] = journal.signer.seal(topics.JOURNAL, "shop", event)


TAMPERING = {
    alter: ("altered", "shop", 5, 5),
    remove_three: ("removed", "shop", 5, 7),
    swap: ("reordered", "shop", 5, 5),
    forge: ("untrusted", "shop", 5, 5),
    sign_anew: ("altered", "shop", 5, 5),
}


async def on_bus(stored, messages, witnesses=None):
    await stored.store(messages)
    async with connect(stored.settings) as installation:
        return await verify_bus(installation, witnesses or {})


@pytest.mark.parametrize("tamper", TAMPERING, ids=lambda tamper: tamper.__name__)
async def test_tampering_is_found_and_named_on_the_bus_and_in_an_export(
    journal, new_journal, tmp_path, tamper
):
    tamper(journal, index_of(journal, 5))
    assert found(verify_export(journal.export(tmp_path / "x"), trust_in(journal), {})) == [TAMPERING[tamper]]
    assert found(await on_bus(new_journal(), journal.messages)) == [TAMPERING[tamper]]


async def test_an_altered_last_entry_is_found_without_any_witness(journal, new_journal):
    last = journal.heads["shop"].position
    alter(journal, index_of(journal, last))
    assert found(await on_bus(new_journal(), journal.messages)) == [("altered", "shop", last, last)]


async def test_a_kept_export_reveals_a_cut_tail_and_a_missing_app(journal, new_journal, tmp_path):
    witnesses = witnesses_in([journal.export(tmp_path / "kept")], trust_in(journal))
    shop, cart = (journal.heads[app].position for app in ("shop", "cart"))
    lost = [("removed", "cart", 1, cart), ("removed", "shop", shop - 1, shop)]
    journal.messages = journal.messages[: index_of(journal, shop - 1)]

    assert found(verify_export(journal.export(tmp_path / "cut"), trust_in(journal), {})) == lost
    assert found(await on_bus(new_journal(), journal.messages)) == []
    assert found(await on_bus(new_journal(), journal.messages, witnesses)) == lost


async def test_a_checkpoint_reveals_a_cut_tail(journal, new_journal):
    partition_state, last = journal.partition_state, journal.heads["cart"].position
    partition_state.chains = {"cart": partition_state.chain("cart")}
    partition_state.chain("cart").position, partition_state.chain("cart").head = (
        last,
        journal.heads["cart"].hash,
    )
    parts = [
        journal.signer.message(topics.CHECKPOINTS, "0", part, 0) for part in parts_of(partition_state, 0)
    ]
    verification = await on_bus(new_journal(), [*journal.messages[:-1], *parts])
    assert found(verification) == [("removed", "cart", last, last)]


async def test_a_kept_export_reveals_a_history_that_the_coordinators_own_key_wrote_anew(
    journal, new_journal, tmp_path
):
    kept, rewritten = Journal(), Journal()
    kept.signer = rewritten.signer = journal.signer
    witnesses = witnesses_in(
        [kept.play(f"{PIPELINE}release shop 1").export(tmp_path / "kept")], trust_in(journal)
    )
    rewritten.play(f"{PIPELINE}release shop 1 --reason 'never said'")
    flaws = found(await on_bus(new_journal(), rewritten.messages, witnesses))
    assert ("altered", "shop", *[kept.heads["shop"].position] * 2) in flaws


async def test_junk_and_repeats_are_ignored_on_the_bus_and_are_flaws_in_an_export(
    journal, new_journal, tmp_path
):
    journal.messages.append(journal.messages[3])
    junk = [Message(topics.JOURNAL, "shop", value) for value in (b"\xff", None, b"[" * 100_000)]
    verification = await on_bus(new_journal(), [*journal.messages, *junk])
    assert (verification.intact, len(verification.ignored), verification.heads) == (True, 4, journal.heads)
    assert found(verify_export(journal.export(tmp_path / "x"), trust_in(journal), {})) == [
        ("inserted", None, None, None)
    ]


def test_an_export_without_a_trusted_seal_does_not_verify(journal, tmp_path):
    path = journal.export(tmp_path / "x")
    path.write_bytes(body := b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))
    assert [one.kind for one in verify_export(path, trust_in(journal), {}).flaws] == ["unsealed"]

    stranger = Signer(PrivateKey(), "towpath", "x")
    path.write_bytes(
        body + line_of(stranger.message(topics.JOURNAL, SEAL, ExportSealed(heads=journal.heads)))
    )
    assert [one.kind for one in verify_export(path, trust_in(journal), {}).flaws] == ["untrusted"]
    assert verify_export(path, replace(trust_in(journal), exporters=[stranger.key.public]), {}).intact


def test_no_changed_byte_and_no_cut_goes_unnoticed(tmp_path):
    journal = Journal("pipeline shop\n  environments: [{name: dev, targets: [lab/shop]}]\nrelease shop 1")
    whole, chance = journal.export(path := tmp_path / "x").read_bytes(), random.Random(1)
    for at in chance.sample(range(len(whole) - 1), 60):
        for damaged in (whole[:at], whole[:at] + b"\x7e" + whole[at + 1 :]):
            path.write_bytes(damaged)
            try:
                assert not verify_export(path, trust_in(journal), {}).intact, at
            except InputError:
                assert at <= whole.index(b"\n")


def test_an_export_survives_windows_line_ends_and_a_byte_order_mark(journal, tmp_path):
    path = journal.export(tmp_path / "x")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert verify_export(path, trust_in(journal), {}).intact


def test_the_command_needs_only_the_file_and_a_key_and_says_which_entry(journal, tmp_path):
    alter(journal, index_of(journal, 5))
    command = ["journal", "verify", journal.export(tmp_path / "x")]
    assert "--coordinator-key" in towpath(*command, expect=2, variables={}, cwd=tmp_path).stderr
    outcome = towpath(
        *command, "--coordinator-key", journal.signer.key.public, expect=1, variables={}, cwd=tmp_path
    )
    assert outcome.stdout.startswith(
        "altered: entry 5 of shop: its signature does not match its bytes (line "
    )

"""Answers the calls of `bus.https` from the bus behind the server.

It stands in front of the other routes, whose framework would cost more than a heartbeat does.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from http import HTTPStatus

from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from towpath.bus import topics
from towpath.bus.batching import Batcher
from towpath.bus.https import protocol
from towpath.bus.https.protocol import Proof, ReadAnswer, ReadCall, TopicsAnswer, TopicsCall, as_offsets
from towpath.bus.interface import Bus, Message, Offsets, Partition, Record, missing_partition
from towpath.model.base import Model
from towpath.model.errors import InputError, PermanentError, TemporaryError, TowpathError
from towpath.model.events.api import BUS
from towpath.rules.auth.access import Refusal
from towpath.runtime.rate_limit import RateLimit
from towpath.server.api.responses import error_response, hung_up
from towpath.server.auth.limits import ConcurrencyLimit, Rate, bounded_body, peer_of
from towpath.server.errors import HttpError, NotSignedIn
from towpath.server.follower import SharedFollower
from towpath.server.relay.access import Access
from towpath.server.relay.load import Load
from towpath.server.relay.orders import Orders, Route
from towpath.server.relay.proofs import Nonces
from towpath.server.relay.watches import Read

CALLS_AT_ONCE = 64
BYTES_PER_TURN = 10_000
_STRANGERS_PER_MINUTE = 600
_HEARTBEAT_LINGER_SECONDS = 0.5
_MOST_IN_A_WRITE = 2000
_ROUTES_SECONDS = 0.5

FindAccess = Callable[[str], Awaitable[Access]]


@asynccontextmanager
async def open_relay(bus: Bus, find_access: FindAccess, per_minute: int) -> AsyncIterator["Relay"]:
    async with asyncio.TaskGroup() as tasks:
        relay = Relay(bus, find_access, Orders(bus, tasks), per_minute)
        try:
            yield relay
        finally:
            await relay.close()


class Relay:
    def __init__(self, bus: Bus, find_access: FindAccess, orders: Orders, per_minute: int) -> None:
        self._bus, self._find_access, self._orders = bus, find_access, orders
        self._load = Load()
        self._instance = {protocol.INSTANCE_HEADER: os.urandom(8).hex()}
        self._nonces = Nonces()
        self._rate = Rate("calls and records", per_minute)
        self._strangers = Rate("calls with a bad key", _STRANGERS_PER_MINUTE)
        # An agent that is refused asks again every second, for as long as it runs.
        self._causes_logged = RateLimit(burst=1, per_minute=0.1)
        self._at_once = ConcurrencyLimit("calls", CALLS_AT_ONCE)
        self._batchers: dict[str, Batcher] = {}
        self._partition_counts: dict[str, int] = {}
        self._waiting: dict[asyncio.Timeout, Route | None] = {}
        self._is_stopping = False

    def dismiss(self) -> None:
        """Sends all who wait on to another server."""
        self._is_stopping = True
        for patience in self._waiting:
            self._end_wait(patience)

    async def follow_routes(self, journal: SharedFollower) -> None:
        """Has the shared orders read before anyone asks, and ends each wait on a route that has changed."""
        last_move = 0
        while True:
            with suppress(TemporaryError):
                configuration = journal.follower.configuration
                if configuration.relayed:
                    self._orders.shared.start()
                if last_move != (last_move := configuration.last_move):
                    for patience, route in self._waiting.items():
                        if route and route != Route.of(route.cluster, configuration):
                            self._end_wait(patience)
            await asyncio.sleep(_ROUTES_SECONDS)

    async def close(self) -> None:
        self._orders.close()
        for batcher in self._batchers.values():
            await batcher.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            answer = (await self._answer(request)).model_dump_json()
            response = Response(answer, headers=self._instance, media_type="application/json")
        except Exception as error:
            response = error_response(request, error, is_repeated=not self._causes_logged.take(str(error)))
            response.headers.update(self._instance)
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Model:
        operation = request.scope["path"].removeprefix(BUS)
        self._load.require_room()
        access, proof, body = await self._admit(request, operation)
        self._nonces.require_fresh(proof)
        self._rate.take(access.name)
        load = nullcontext() if operation == "read" else self._load.carrying(len(body))
        try:
            with self._at_once.taken_by(access.name), load:
                match operation:
                    case "publish":
                        messages = protocol.PublishCall.model_validate_json(body).messages
                        return protocol.PublishAnswer(offsets=await self._publish(access, messages))
                    case "read":
                        return await self._read(access, ReadCall.model_validate_json(body), request.receive)
                    case "ends":
                        return await self._ends(access, ReadCall.model_validate_json(body))
                    case "describe" | "copies" | "partitions":
                        return await self._about(
                            access, operation, TopicsCall.model_validate_json(body).names
                        )
        except ValidationError as error:
            raise InputError(f"{operation}: the call is malformed at {error.errors()[0]['loc']}") from None
        except (HttpError, InputError):
            raise
        except TowpathError as error:
            # The bus has had its own attempts. Its refusal of the server is none of the caller's fault.
            raise HttpError(HTTPStatus.FAILED_DEPENDENCY, str(error)) from None
        raise InputError(f"this server knows no call {operation[:40]}; upgrade it")

    async def _admit(self, request: Request, operation: str) -> tuple[Access, Proof, bytes]:
        try:
            proof = Proof.parse(request.headers.get("authorization", ""))
            if proof is None or request.method != "POST":
                raise NotSignedIn("this path is for `bus.url`, and takes only calls that a key has signed")
            access = await self._find_access(proof.key)
            body = await bounded_body(request, protocol.LARGEST_CALL)
            if not proof.covers(operation, body):
                raise NotSignedIn("the call's signature does not match it")
            return access, proof, body
        except (NotSignedIn, Refusal):
            self._strangers.take(peer_of(request))
            raise

    async def _publish(self, access: Access, messages: Sequence[Message]) -> list[int]:
        for message in messages:
            access.require_writable(message)
            partitions = await self._partition_count(message.topic)
            # Before it joins others' records in a batch, which it would fail.
            with _callers_fault():
                message.destination(partitions)
        self._rate.take(access.name, sum(1 + one.size // BYTES_PER_TURN for one in messages) - 1)
        return await asyncio.gather(*(self._batcher(one.topic).add(one) for one in messages))

    async def _partition_count(self, topic: str) -> int:
        if topic not in self._partition_counts:
            self._partition_counts[topic] = len(await self._bus.partitions(topic))
        return self._partition_counts[topic]

    def _batcher(self, topic: str) -> Batcher:
        if topic not in self._batchers:
            linger = _HEARTBEAT_LINGER_SECONDS if topic == topics.HEARTBEATS else 0
            self._batchers[topic] = Batcher(self._bus.publish_all, _MOST_IN_A_WRITE, linger)
        return self._batchers[topic]

    async def _read(self, access: Access, call: ReadCall, receive: Receive) -> ReadAnswer:
        starts = _readable(access, call)
        if self._is_stopping:
            raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, "the server is stopping")
        records: list[Record] = []
        positions = starts
        patience = asyncio.timeout(call.wait)
        try:
            async with patience:
                self._waiting[patience] = access.route
                listening = asyncio.create_task(hung_up(receive))
                listening.add_done_callback(lambda _: self._end_wait(patience))
                records, positions = await self._next_records(access, starts)
        except TimeoutError:
            return ReadAnswer(positions=call.positions)
        finally:
            self._waiting.pop(patience, None)
            listening.cancel()
        ends = None
        if (route := access.route) and route.is_shared and records:
            ends = protocol.as_places({route.partition: await self._orders.end(route)})
        # The key may have been revoked while it waited.
        access = await self._find_access(access.key)
        _readable(access, call)
        return ReadAnswer(
            positions=protocol.as_places(positions), records=list(filter(access.shows, records)), ends=ends
        )

    def _end_wait(self, patience: asyncio.Timeout) -> None:
        if patience in self._waiting and not patience.expired():
            patience.reschedule(0)

    async def _next_records(self, access: Access, starts: Offsets) -> Read:
        if (route := access.route) and route.partition in starts:
            return await self._orders.read(route, starts[route.partition])
        async with self._bus.reader(dict(starts)) as reader:
            records: list[Record] = []
            while reader.positions == starts:
                records = await reader.poll(protocol.LONGEST_WAIT_SECONDS)
            return records, reader.positions

    async def _ends(self, access: Access, call: ReadCall) -> ReadAnswer:
        partitions = list(_readable(access, call))
        if (route := access.route) and partitions:
            return ReadAnswer(positions=protocol.as_places({route.partition: await self._orders.end(route)}))
        for partition in partitions:
            if partition.number and partition.number >= await self._partition_count(partition.topic):
                raise InputError(str(missing_partition(partition)))
        return ReadAnswer(positions=protocol.as_places(await self._bus.ends(partitions)))

    async def _about(self, access: Access, operation: str, names: list[str]) -> TopicsAnswer:
        for name in names:
            access.require_known(name)
        asked = {access.stored_in(name): name for name in names}
        if operation == "describe":
            with _callers_fault():
                found = await self._bus.describe(list(asked))
            return TopicsAnswer(topics={asked[name]: one for name, one in found.items()})
        if operation == "copies":
            copies = await self._bus.copies(list(asked))
            return TopicsAnswer(copies={asked[name]: one for name, one in copies.items()})
        return TopicsAnswer(partitions={asked[name]: len(await self._bus.partitions(name)) for name in asked})


@contextmanager
def _callers_fault() -> Iterator[None]:
    try:
        yield
    except PermanentError as error:
        raise InputError(str(error)) from None


def _readable(access: Access, call: ReadCall) -> Offsets:
    for topic, number, _ in call.positions:
        access.require_readable(topic)
        if access.route and number:
            raise InputError(str(missing_partition(Partition(topic, number))))
    return as_offsets(call.positions)

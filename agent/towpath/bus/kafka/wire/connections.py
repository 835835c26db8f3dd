"""One connection per broker, opened on demand. aiokafka's exceptions end here."""

import asyncio
import os
import re
import socket
import ssl
from collections import defaultdict
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from towpath.bus.kafka.security import TOKEN_MECHANISMS, forget_token, security_options
from towpath.bus.kafka.wire.errors import Unreachable
from towpath.model.errors import PermanentError, TemporaryError, TowpathError
from towpath.runtime.settings.bus import BusSettings

CLIENT_ID = "towpath"

_LOGIN_REFUSED = (errors.SaslAuthenticationFailed, errors.AuthenticationFailedError)
_MECHANISM_REFUSED = (errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError)
_LOGIN_POSTPONED = re.compile(r"Too many connects|Session too short|Internal error")
"""Amazon MSK gives these under the code of a wrong password."""
_CLOSING_SECONDS = 1


class BrokerAddress(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Connections:
    def __init__(self, settings: BusSettings) -> None:
        self._settings = settings
        self._open: dict[BrokerAddress, AIOKafkaConnection] = {}
        self._opening: defaultdict[BrokerAddress, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def send(self, address: BrokerAddress, request: object) -> Any:
        try:
            connection = await self._connection(address)
            try:
                return await connection.send(request)
            except BaseException:
                # A broker answers in order, so an abandoned request would hold up all that follow.
                connection.close()
                raise
        except _LOGIN_REFUSED as error:
            raise self._refusal(address, error) from None
        except _MECHANISM_REFUSED:
            mechanism = self._settings.sasl.mechanism
            raise PermanentError(f"Kafka at {address} does not offer {mechanism}; see bus.sasl") from None
        except ssl.SSLCertVerificationError as error:
            cause = error.verify_message
            raise PermanentError(f"Kafka at {address} is not trusted: {cause}; see bus.tls.caFile") from None
        except (errors.IncompatibleBrokerVersion, NotImplementedError) as error:
            raise PermanentError(f"Kafka at {address} is of a version that does not fit: {error}") from None
        except (OSError, errors.KafkaError) as error:
            raise Unreachable(f"{address}: {_describe(error)}") from None

    def connected(self) -> list[BrokerAddress]:
        return [address for address, connection in self._open.items() if connection.connected()]

    async def close(self) -> None:
        if closing := [connection.close() for connection in self._open.values()]:
            await asyncio.wait(closing, timeout=_CLOSING_SECONDS)

    async def _connection(self, address: BrokerAddress) -> AIOKafkaConnection:
        async with self._opening[address]:
            if address not in self.connected():
                self._open[address] = await create_conn(
                    *address,
                    client_id=CLIENT_ID,
                    # Half, so that one silent broker leaves time to try another.
                    request_timeout_ms=self._settings.timeout.total_seconds() * 1000 / 2,
                    **security_options(self._settings),
                )
                if self._settings.sasl.mechanism in TOKEN_MECHANISMS:
                    await self._confirm_token(address)
            return self._open[address]

    async def _confirm_token(self, address: BrokerAddress) -> None:
        """aiokafka takes the refusal of a token for success, and the next request fails in its place."""
        if (await self._open[address].send(MetadataRequest([]))).brokers:
            return
        self._open[address].close()
        forget_token(self._settings)
        raise TemporaryError(f"Kafka at {address} refuses the token, which may have expired; {self._remedy}")

    def _refusal(self, address: BrokerAddress, error: Exception) -> TowpathError:
        postponed = _LOGIN_POSTPONED.search(str(error))
        if not postponed or postponed[0] == "Session too short":
            forget_token(self._settings)
        if postponed:
            return Unreachable(f"{address}: it puts off the login: {postponed[0].lower()}")
        user = self._settings.sasl.username or "this token"
        return PermanentError(f"Kafka at {address} refuses the login of {user}; {self._remedy}")

    @property
    def _remedy(self) -> str:
        if self._settings.sasl.mechanism == "AWS_MSK_IAM":
            return "the IAM role needs kafka-cluster:Connect, and bus.sasl.awsRegion must be the brokers'"
        return "see bus.sasl"


def _describe(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, socket.gaierror):
        return "the host name is not known"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason}); see bus.tls"
    if isinstance(error, ConnectionResetError | BrokenPipeError | errors.KafkaError):
        return "it closed the connection; if it always does, see bus.tls and bus.sasl"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return "the connection failed"

"""Amazon MSK's IAM login: a request that AWS's library signs, sent as an OAUTHBEARER token."""

import asyncio
import logging
import os
import re

from towpath.model.errors import InputError, PermanentError, TemporaryError
from towpath.runtime.cache import Token
from towpath.runtime.extras import require_extra
from towpath.runtime.settings.bus import BusSettings

_REGION_IN_HOST = re.compile(r"\.kafka(?:-serverless)?\.([-a-z0-9]+)\.amazonaws\.com\b")
_LIFETIME_SECONDS = 300
"""A token claims 15 minutes, but ends with the credentials that signed it, and those may have only five."""
_REFUSALS = ("AccessDenied", "InvalidIdentityToken", "InvalidClientTokenId", "ValidationError")

# Its debug lines hold session tokens and signatures.
logging.getLogger("botocore").setLevel(logging.CRITICAL + 1)


def region_of(settings: BusSettings) -> str:
    """The brokers' comes before the process's own, which is another one in a cluster far away."""
    found = _REGION_IN_HOST.search(settings.url)
    own = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if region := settings.sasl.aws_region or (found[1] if found else own):
        return region
    raise InputError("bus.sasl.awsRegion: is required, because bus.url does not show the region")


async def sign(settings: BusSettings) -> Token:
    return Token(await asyncio.to_thread(_sign, region_of(settings)), _LIFETIME_SECONDS)


def _sign(region: str) -> str:
    require_extra("aws")
    from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token
    from botocore import exceptions

    subject = "the AWS credentials for Kafka"
    try:
        return str(generate_auth_token(region)[0])
    except AttributeError:
        # How the signer meets a search that found none. A node's credential service may only be slow.
        raise TemporaryError(
            f"{subject}: found none; give the service account an IAM role, or set AWS_PROFILE"
        ) from None
    except exceptions.ClientError as error:
        code = error.response.get("Error", {}).get("Code")
        failure = PermanentError if code in _REFUSALS else TemporaryError
        raise failure(f"{subject}: AWS answers {error.operation_name} with {code}") from None
    except (exceptions.ProfileNotFound, exceptions.PartialCredentialsError, FileNotFoundError) as error:
        raise InputError(f"{subject}: {error}") from None
    except (exceptions.BotoCoreError, OSError, ValueError) as error:
        # These may quote a credential program's output, or a proxy's login.
        raise TemporaryError(f"{subject}: cannot get them ({type(error).__name__})") from None

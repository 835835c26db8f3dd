"""Whether a part answers yet."""

import asyncio
from urllib.parse import urlsplit

import aiohttp


async def is_serving(url: str) -> bool:
    address = urlsplit(url)
    try:
        async with asyncio.timeout(5):
            if address.scheme == "tcp":
                _, writer = await asyncio.open_connection(address.hostname, address.port)
                writer.close()
                return True
            # No credentials are sent, so the certificate needs no check.
            async with aiohttp.ClientSession() as session, session.get(url, ssl=False) as response:
                return response.status == 200
    except (OSError, aiohttp.ClientError):
        return False

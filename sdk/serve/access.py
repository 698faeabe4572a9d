"""Keeps out other machines, web pages, and whoever lacks the key."""

import hashlib
import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from rushlight.sdk.serve.replies import ApiError
from rushlight.sdk.serve.settings import Settings


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


def check_key(headers: Headers, key: str | None) -> None:
    if key is None:
        return
    scheme, _, given = headers.get("authorization", "").partition(" ")
    # Digests, so that the time does not show the key's length either.
    matches = hmac.compare_digest(*(hashlib.sha256(each.encode()).digest() for each in (given.strip(), key)))
    if scheme.lower() != "bearer" or not matches:
        raise ApiError(401, "expected the server's API key, as Authorization: Bearer KEY", code="invalid_api_key")


class BrowserGuard:
    """CORS alone only hides the reply from a page. This refuses its request."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._settings = settings
        self._app = CORSMiddleware(app, settings.origins, ["GET", "POST"], ["*"], allow_private_network=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reason = self._refusal(Headers(scope=scope))
        await (ApiError(403, reason).response() if reason else self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> str | None:
        # A page whose own name was pointed at this machine (DNS rebinding) still sends that name.
        host = re.sub(r":\d*$", "", headers.get("host", "")).strip("[]").lower()
        if self._settings.api_key is None and host != "localhost" and not is_loopback(host):
            return "without an API key, the server answers only as localhost or a loopback address"
        if "origin" in headers:
            is_allowed = headers["origin"] in self._settings.origins or "*" in self._settings.origins
        else:  # An image or a link sends none.
            is_allowed = headers.get("sec-fetch-site") not in ("cross-site", "same-site")
        return None if is_allowed else "a web page can use the server only if its origin is given as --allow-origin"

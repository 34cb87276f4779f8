"""Keeps the console to the one who started it.

The token travels in each URL. A cookie would also be sent to every other server on this host, whatever its port.
"""

from __future__ import annotations

import secrets
from typing import Any

from flask import Flask, Response, request

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def protect(app: Flask, token: str) -> None:
    @app.url_defaults
    def add_token(_: str, values: dict[str, Any]) -> None:
        values["token"] = token

    @app.before_request
    def refuse_strangers() -> Response | None:
        problem = _problem(token)
        return Response(problem, 403, mimetype="text/plain") if problem else None

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response


def _problem(token: str) -> str | None:
    if request.host.partition(":")[0] not in ("127.0.0.1", "localhost"):  # a site may point its own name at loopback
        return "The console answers only at 127.0.0.1 and localhost."
    if not secrets.compare_digest(request.args.get("token", "").encode(), token.encode()):
        return "Open the whole address that `dataflow ui` printed. Its token changes each time that it starts."
    header = request.headers.get
    from_elsewhere = header("Sec-Fetch-Site", "none") not in ("none", "same-origin")
    from_elsewhere |= header("Origin") not in (None, f"http://{request.host}")
    # The address may be a link in a terminal that is itself a web page.
    opens_console = request.path == "/" and header("Sec-Fetch-Dest") == "document"
    return "The console takes no request from another site." if from_elsewhere and not opens_console else None

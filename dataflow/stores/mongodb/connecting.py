"""Makes a client, with the options that the promises rest on in place of the URL's."""

from __future__ import annotations

import re
from typing import Any

from pymongo import MongoClient, ReadPreference
from pymongo.errors import ConfigurationError, ServerSelectionTimeoutError

from dataflow.errors import UsageError
from dataflow.settings import redact
from dataflow.stores.dataset import process_name
from dataflow.stores.mongodb.codec import OPTIONS

FIRST_CONTACT_SECONDS = 5
ELECTION_SECONDS = 30  # a set takes some 12 to replace a dead primary
_PASSWORD_IN_PATH = re.compile(r"[^/]*//[^/?]*/[^?]*@")  # the driver would take its start for a host and a port


class Client(MongoClient[dict[str, Any]]):
    replicated = False  # whether the server has an oplog, and so transactions, snapshots and change streams
    routed = False  # whether it is a `mongos`
    fails_over = False  # whether another server can take its place, without its latest writes


def connect(url: str) -> Client:
    """A server that is not there is soon reported. A set that has answered is waited for through an election."""
    made = _client(url, FIRST_CONTACT_SECONDS)
    try:
        hello = _greet(made)
    except BaseException:
        made.close()
        raise
    routed = hello.get("msg") == "isdbgrid"
    if routed or len(hello.get("hosts", ())) > 1:
        made.close()
        made = _client(url, ELECTION_SECONDS)
        made.fails_over = True
    made.replicated, made.routed = routed or "setName" in hello, routed
    return made


def _greet(client: Client) -> dict[str, Any]:
    try:
        return client.admin.command("hello", read_preference=ReadPreference.PRIMARY_PREFERRED)
    except ServerSelectionTimeoutError:
        servers = client.topology_description.server_descriptions()
        if not servers or any(server.error or server.is_server_type_known for server in servers.values()):
            raise
        silent = ", ".join(":".join(map(str, filter(None, address))) for address in servers)
        raise ServerSelectionTimeoutError(f"{silent} does not answer") from None


def _client(url: str, seconds: int) -> Client:
    if not url.startswith(("mongodb://", "mongodb+srv://")):
        raise UsageError("a MongoDB URL starts with mongodb:// or mongodb+srv://. Check DATAFLOW_URL.")
    patience: Any = {} if "serverselectiontimeoutms" in url.lower() else {"serverSelectionTimeoutMS": seconds * 1000}
    try:
        if _PASSWORD_IN_PATH.match(url):
            raise ValueError
        return Client(
            url,
            appname=process_name(),
            w="majority",
            journal=True,
            read_preference=ReadPreference.PRIMARY,  # this spelling also overrides tags and maxStalenessSeconds
            readConcernLevel="local",
            uuidRepresentation="standard",
            type_registry=OPTIONS.type_registry,
            **patience,
        )
    except (ConfigurationError, ValueError):
        # The driver's own message can quote a piece of the password.
        raise UsageError(
            f"cannot use the MongoDB URL {redact(url)}. Check its host and port, and percent-encode its password."
        ) from None

"""Names a request from its first bytes. A request with no name is no step of an operation."""

import re

LEASE = "findAndModify dataflow.states"
_MONGODB = re.compile(rb".{12}\xdd\x07\0\0.{9}(?:\x02(\w+)\0.{4}([^\0]*)|.(\w+))", re.DOTALL)
_SQL = {
    "postgresql": re.compile(rb"(?:Q.{4}|P.{4}\0)\s*([A-Z]+)|(d)\0", re.DOTALL),
    "mysql": re.compile(rb".{3}\0\x03\s*([A-Z]+)", re.DOTALL),
}
_BACKGROUND = re.compile(r"hello|ismaster|endSessions|.* dataflow\.(runs|logs)|SET|ROLLBACK")
_WRITE = re.compile(
    r"(insert|update|delete|create|drop|rename|commit|alter|copy|lock)(?!.*\.nothing|.*\.watches)", re.IGNORECASE
)
_COMMIT = re.compile(r"commit|rename", re.IGNORECASE)


def name_of(database, data):
    if database == "mongodb":
        found = _MONGODB.match(data)
        name = found and re.sub(r"\.[0-9a-f]{16}|\d+", "", b" ".join(filter(None, found.groups())).decode())
        if name == "update dataflow.states" and b"$$NOW" in data:  # a heartbeat
            return None
    else:
        found = _SQL[database].match(data)
        name = found and (found[1] or b"COPY rows").decode()
    return name if name and not _BACKGROUND.fullmatch(name) else None


def is_write(name):
    return bool(_WRITE.match(name))


def is_records(name):
    return name.lower().startswith(("insert", "copy"))


def is_commit(name):
    return bool(_COMMIT.match(name))

"""Names, types and values in MySQL and MariaDB."""

from __future__ import annotations

import json
import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import accumulate
from math import isfinite
from typing import Any

from dataflow.records.extended_json import to_json
from dataflow.stores.sql.dialect import Dialect
from dataflow.stores.sql.kinds import Kind
from dataflow.stores.sql.session import Row
from dataflow.stores.sql.tables import ID, MADE_ID, Column

_TYPES = {"boolean": "tinyint(1)", "integer": "bigint", "float": "double", "decimal": "decimal(65,{places})"}
_TYPES |= {"string": "longtext", "binary": "longblob", "datetime": "datetime(6)", "date": "date", "null": "longtext"}
_TYPES |= {"uuid": "char(36) COMMENT 'uuid'", "json": "json COMMENT 'json'"}  # MariaDB calls its JSON longtext
_KINDS = {"boolean": r"(tinyint|bit)\(1\).*", "integer": r"\w*int(\(\d+\))?( .*)?", "float": "double", "bits": "bit.*"}
_KINDS |= {"decimal": "decimal.*", "string": r"varchar.*|\w*text", "binary": r"\w*binary.*|\w*blob", "date": "date"}
_KINDS |= {"datetime": "datetime.*|timestamp.*", "json": "json", "uuid": "uuid"}
_INDEXED_CHARACTERS = 720
_DEEPEST = 100


def _depth(text: str) -> int:
    marks = re.findall(r'"(?:[^"\\]|\\.)*"|([][{}])', text)
    return max(accumulate(1 if mark in "[{" else -1 for mark in marks if mark), default=0)


def _whole(text: str) -> None:
    if not -(2**63) <= int(text) < 2**64:
        raise ValueError("integers in its JSON have 64 bits")


def described_column(row: Row, ours: bool) -> Column:
    name, sql_type, collation, comment = row[0], re.sub(r"(?<=bigint)\(20\)", "", row[1]), row[2], row[8]
    kind = next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, sql_type)), "other")
    if comment in ("json", "uuid"):
        kind, sql_type = comment, _TYPES[comment]
    places = int(re.findall(r"\d+", sql_type)[-1]) if kind == "decimal" else 0
    comparable = kind not in ("json", "bits", "other") and (collation or "utf8mb4").startswith("utf8mb4")
    return Column(name, sql_type, Kind(kind, places), comparable and (ours or kind not in ("boolean", "uuid")))


class MysqlDialect(Dialect):
    title = "MySQL"
    types = _TYPES
    made_id = f"{ID} bigint AUTO_INCREMENT PRIMARY KEY COMMENT '{MADE_ID}'"
    begin_snapshot = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"
    transactional_ddl = False
    null, separator, quote_mark = "NULL", ",", "`"
    json_object, text_type, base64 = "JSON_OBJECT", "CHAR", "TO_BASE64({})"
    name_rule = "a name has 1 to 64 characters, no emoji or NUL, and no space at its end"
    insert_new = "INSERT IGNORE INTO {}"

    @staticmethod
    def is_name(name: str) -> bool:
        return bool(re.fullmatch("[\1-\ud7ff\ue000-\uffff]{1,64}", name)) and not name[-1].isspace()

    def render(self, kind: str, values: list[Any]) -> Iterable[str]:
        if kind == "binary":
            return [f"x'{value.hex()}'" for value in values]
        if kind == "float" and not all(map(isfinite, values)):
            raise ValueError("it has no NaN or infinity")
        if kind == "decimal":
            texts = [format(Decimal(value), "f") for value in values]
            if not all(re.fullmatch(r"-?\d{1,35}(\.\d{1,30})?", text) for text in texts):
                raise ValueError("a decimal has up to 35 digits before its point, and 30 after")
            return texts
        if kind == "json":
            texts = list(map(to_json, values))
            for text in filter(re.compile(r"\d{19}").search, texts):
                json.loads(text, parse_int=_whole)
            if any(_depth(text) > _DEEPEST for text in texts if text.count("[") + text.count("{") > _DEEPEST):
                raise ValueError(f"its JSON has {_DEEPEST} levels at most")
            return self.escaped(texts)
        return super().render(kind, values)

    def escaped(self, texts: list[str]) -> Iterable[str]:
        joined = "".join(texts).encode()
        if b"\\" in joined or b"'" in joined:
            texts = [text.replace("\\", "\\\\").replace("'", "''") for text in texts]
        return [f"'{text}'" for text in texts]

    def literals(self, kind: str, values: list[Any]) -> Iterable[str]:
        texts = self.render(kind, values)
        if kind == "datetime":
            return [f"TIMESTAMP{text}" for text in texts]
        return [text if "e" in text else f"{text}e0" for text in texts] if kind == "float" else texts

    def as_json(self, name: str, kind: str) -> str:
        return {"boolean": f"IF({name}, 'true', 'false')", "string": f"JSON_QUOTE({name})"}.get(kind, f"CONCAT({name})")

    def exact(self, column: Column, table: str = "") -> str:
        name = table + self.quote(column.name)
        return f"CAST({name} AS BINARY)" if column.kind.name in ("string", "json") else name

    def selected(self, column: Column) -> str:
        """The server prints only six digits of a FLOAT."""
        return super().selected(column) + " + 0e0" * column.type.startswith("float")

    def index_terms(self, columns: Sequence[Column]) -> str:
        def term(column: Column) -> str:
            name, is_long = self.quote(column.name), re.search("text|blob|json", column.type)
            if column.kind.name == "json" and not self.mariadb:
                return f"(SHA2({name}, 256))"
            return f"{name}({_INDEXED_CHARACTERS // len(columns)})" if is_long else name

        return ", ".join(map(term, columns))

    @property
    @abstractmethod
    def mariadb(self) -> bool: ...

"""A query as text: its tokens, its tree and edits to it, each in a time that follows its length."""

from __future__ import annotations

from collections.abc import Iterable

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError
from sqlglot.tokenizer_core import Token

from dataflow.errors import UsageError

MAX_CHARACTERS = 1_000_000
MAX_UNIONS = 1000  # as deep as DuckDB goes
TOO_DEEP = "the SQL is nested too deeply. Move its inner parts into a WITH clause."
_SPARE_NODES = 10_000


def tokens_of(query: str, dialect: str) -> list[Token]:
    check_length(query)
    return sqlglot.tokenize(query, dialect)


def statements_of(query: str, dialect: str) -> list[exp.Expression]:
    """The parser reads some forms twice at each level of nesting, so it gets only so many nodes for each token."""
    tokens = tokens_of(query, dialect)
    parser = sqlglot.Dialect.get_or_raise(dialect).parser(max_nodes=_SPARE_NODES + 4 * len(tokens))
    try:
        trees = parser.parse(tokens, query)
    except ParseError as error:
        if str(error).startswith(("Maximum number of AST nodes", "Maximum recursion depth")):
            raise UsageError(TOO_DEEP) from None
        raise
    if sum(token.token_type.name in ("UNION", "EXCEPT", "INTERSECT") for token in tokens) > MAX_UNIONS:
        raise UsageError(f"the SQL has more than {MAX_UNIONS:,} UNIONs. Put the rows in a node, or use a MergeNode.")
    return [tree for tree in trees if isinstance(tree, exp.Expression) and not isinstance(tree, exp.Semicolon)]


def check_length(query: str) -> None:
    if len(query) > MAX_CHARACTERS:
        raise UsageError(
            f"the SQL takes more than {MAX_CHARACTERS:,} characters. Put long lists in a node, or split the query."
        )


def edited(query: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """The query with new text from each start to each stop. The edits come in order."""
    pieces, done = [], 0
    for start, stop, text in edits:
        pieces += [query[done:start], text]
        done = stop
    return "".join(pieces) + query[done:]

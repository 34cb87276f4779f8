from datetime import UTC, datetime
from decimal import Decimal

from hypothesis import given
from hypothesis import strategies as st

from dataflow.engine.refreshing import tokens

TEXT = st.text(st.characters(exclude_categories=()), max_size=3)
ANY = st.integers() | TEXT | st.none() | st.sampled_from([1.5, Decimal(2), b"x", datetime(2020, 1, 1, tzinfo=UTC), ()])
KINDS = [st.integers(), TEXT, st.tuples(TEXT, st.integers()), st.tuples(ANY, st.tuples(ANY)), ANY]


@given(st.one_of(st.lists(kind, max_size=5) for kind in KINDS))
def test_a_key_has_one_token_whatever_shares_its_batch(keys):
    assert [*tokens.of_keys(keys), tokens.NONE] == tokens.of_keys([*keys, None])

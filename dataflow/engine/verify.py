"""Compares a target with a rebuild that is never published."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain, islice, zip_longest

from dataflow import settings
from dataflow.catalog import writes
from dataflow.catalog.catalog import Document
from dataflow.code.loader import Loader
from dataflow.engine import staleness
from dataflow.engine.attempt import Attempt
from dataflow.engine.build import Build
from dataflow.engine.crew import Outlook
from dataflow.engine.graph import accumulates
from dataflow.engine.shapes import Shape
from dataflow.engine.spills import spill_folder
from dataflow.engine.step import leased
from dataflow.engine.survey import Survey
from dataflow.engine.tasks import Recipe
from dataflow.engine.workers.pool import Pool
from dataflow.errors import UsageError
from dataflow.records.values import Record, are_alike, digest_of, show
from dataflow.stores.snapshot import Snapshot

_SHOWN = 5


@dataclass(frozen=True)
class Verdict:
    """True if the target holds what a rebuild gives. `missing` and `extra` are the first few records that differ."""

    node: str
    rows: int  # in the rebuild
    missing_count: int = 0
    extra_count: int = 0
    missing: list[Record] = field(default_factory=list)
    extra: list[Record] = field(default_factory=list)
    in_order: bool = True  # or no order is promised
    stale: list[str] = field(default_factory=list)  # why the node was stale anyway

    def __bool__(self) -> bool:
        return self.in_order and not self.missing_count and not self.extra_count

    def __str__(self) -> str:
        if self:
            return f"{self.node}: its {self.rows:,} records are those of a rebuild"
        counts = f"it lacks {self.missing_count:,} of a rebuild's records, and has {self.extra_count:,} others"
        cause = f"It is stale, because {'; '.join(self.stale)}." if self.stale else "The next run rebuilds it."
        first = f"{self.node}: {counts if self.in_order else 'its records are in another order'}. {cause}"
        examples = [f"- {show(each)}" for each in self.missing] + [f"+ {show(each)}" for each in self.extra]
        return "\n  ".join([first, *examples])


def verify(survey: Survey, node: Document, build_shape: Callable[[Recipe, Loader], Shape], pool: Pool) -> Verdict:
    """A node that was fresh, and differs, becomes stale."""
    target = survey.graph.target(node)
    if target is None or accumulates(node, target):
        raise UsageError("a rebuild would not give what its runs have left behind, so there is nothing to compare.")
    if error := survey.errors.get(node["_id"]):
        raise error
    with leased(survey, node) as (lease, dataset):
        assert dataset and survey.loader
        attempt = Attempt(survey, node, lease, dataset, adopt=True)
        outlook = Outlook(attempt.known_pace, distrust=True)
        build = Build(attempt.recipe(build_shape, None), survey.loader, survey.snapshot, pool, outlook)
        with (
            spill_folder(settings.project(), f"verify-{node['_id']}") as folder,
            writes.staged(dataset.trial(folder)) as staging,
        ):
            written = build.write(staging)
            same = staging.repeats(written, build.ordered, unknown=True)
            found = () if same else _compare(staging.read_back(written), dataset.snapshot(), build.ordered)
            staging.discard()
        survey.observe([node])
        verdict = Verdict(node["name"], sum(part.rows for part in written), *found)
        verdict = replace(verdict, stale=survey.reasons(node))
        if not verdict and not verdict.stale:
            lease.conclude(status=staleness.DIFFERS, digest=None, lineage="it differed from a rebuild")
        return verdict


def _compare(new: Snapshot, old: Snapshot, ordered: bool) -> tuple[int, int, list[Record], list[Record], bool]:
    same_order, surplus = True, Counter[bytes]()
    for records in zip_longest(*(chain.from_iterable(source.scan()) for source in (new, old))):
        # So that two datasets in about the same order take little time and little memory.
        if None not in records and are_alike(*records):
            continue
        made, held = (b"" if record is None else _digest(record) for record in records)
        if made != held:
            same_order = False
            for digest, step in ((made, 1), (held, -1)):
                if digest and (count := surplus.pop(digest, 0) + step):
                    surplus[digest] = count
    missing, extra = +surplus, -surplus

    def first(source: Snapshot, wanted: Counter[bytes]) -> list[Record]:
        found = (record for record in chain.from_iterable(source.scan()) if _digest(record) in wanted)
        return list(islice(found, min(_SHOWN, wanted.total())))

    in_order = same_order or not ordered or bool(surplus)
    return missing.total(), extra.total(), first(new, missing), first(old, extra), in_order


def _digest(record: Record) -> bytes:
    """Values compare as in `where`, and so a null equals a missing field."""
    return digest_of({name: value for name, value in record.items() if value is not None})

"""What the genotype formats share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from icfast._kernels.scans.genotypes import pack_calls
from icfast._typing import Indices
from icfast.omics.blocks import Dense, Packed
from icfast.omics.filters import Filters, chromosome_key
from icfast.omics.readers.samples import SampleList
from icfast.omics.sources import (
    VIEWED_FEATURES,
    Batch,
    Blocks,
    IndexedSource,
    Part,
    Source,
    rows_of,
)

DOSAGES = 2**24  # decoded at once; each batch costs the decoder some waits for the GIL


class PlinkSource(IndexedSource):
    """Genotypes in one file, with the variants listed in a second and the samples in a third."""

    def __init__(self, genotypes: Path, variants: Path, samples: Path) -> None:
        self.files, self.title = (genotypes, variants, samples), genotypes.name
        self.samples = SampleList(samples)

    @cached_property
    def family_ids(self) -> Any:
        return self.samples.ids[0]

    @cached_property
    def sample_ids(self) -> Any:
        return self.samples.ids[1]

    @property
    def block_size(self) -> int:
        return max(super().block_size, VIEWED_FEATURES)


class Record(NamedTuple):
    place: int
    feature: str
    chromosome: str
    position: int
    counted_allele: str
    other_allele: str
    decode: Callable[[], Any]  # the copies, with -9 or NaN where missing


class StreamSource(Source):
    """A file whose variants come one after another. Only the selected ones are decoded."""

    @abstractmethod
    def records(self, filters: Filters) -> Iterator[Record]:
        """At least those in the filters' regions, in the same places whenever it is called."""

    def batches(self, filters: Filters, start: int, n_threads: int) -> Iterator[Batch]:
        records = dropwhile(lambda record: record.place < start, self.records(filters))
        return self._decoded(records, filters)

    def fetch(self, labels: Part, filters: Filters) -> Iterator[Batch]:
        places = set(labels["place"].tolist())
        wanted = (record for record in self.records(filters) if record.place in places)
        return self._decoded(islice(wanted, len(places)), Filters())

    def _decoded(self, records: Iterator[Record], filters: Filters) -> Iterator[Batch]:
        n = self.shape[0]
        with reading(self.title):
            while some := list(islice(records, self._features_in(DOSAGES))):
                labels = variant_labels(*list(zip(*some, strict=True))[:-1])
                if len(selected := np.flatnonzero(filters.selects(labels))):
                    rows = np.empty((len(selected), n), np.float32)
                    # Each record is let go once decoded, so that the next reuses its memory.
                    some = [some[k] for k in selected[::-1].tolist()]
                    for row in rows:
                        row[:] = some.pop().decode()
                    labels = rows_of(labels, selected)
                    yield Batch(labels, partial(as_blocks, [rows], len(rows), n))


def variant_labels(
    places: Any, names: Any, chromosomes: Any, positions: Any, counted: Any, other: Any
) -> Part:
    """A variant without an ID is named chromosome:position:other:counted."""
    names, chromosomes, counted, other = (
        np.array(column, object) for column in (names, chromosomes, counted, other)
    )
    for k in np.flatnonzero((names == ".") | (names == "")).tolist():
        names[k] = f"{chromosomes[k]}:{positions[k]}:{other[k]}:{counted[k]}"
    return {
        **{"place": np.asarray(places, np.intp), "feature": names, "chromosome": chromosomes},
        **{"position": np.asarray(positions, np.int64)},
        **{"counted_allele": counted, "other_allele": other},
    }


def marker_names(labels: Part) -> Any:
    """Names that every study gives its variants alike, whichever allele it counts."""
    chromosomes, *columns = (labels[name].tolist() for name in Record._fields[2:6])
    keys = {name: chromosome_key(name) for name in set(chromosomes)}
    names = (
        f"{keys[chromosome]}:{at}:{a}:{b}" if a < b else f"{keys[chromosome]}:{at}:{b}:{a}"
        for chromosome, at, a, b in zip(chromosomes, *columns, strict=True)
    )
    return np.fromiter(names, object, len(chromosomes))


def as_blocks(chunks: Iterable[Any], n_variants: int, n_samples: int) -> Blocks:
    """Decoded (variants, samples) as blocks. Variants that hold no fraction are packed, as they
    are then several times quicker to test; a chunk may be overwritten by the next."""
    packed = np.empty((n_variants, -(-n_samples // 4)), np.uint8)
    is_called, done, n_packed = np.zeros(n_variants, bool), 0, 0
    for rows in chunks:
        own = is_called[done : done + len(rows)]
        n_packed += (n_called := pack_calls(rows, packed[n_packed:], own))
        if n_called < len(rows):
            others: Indices = np.flatnonzero(~own)
            if n_called:
                for to, at in enumerate(others.tolist()):
                    rows[to] = rows[at]
            yield done + others, Dense(rows[: len(others)].T)
        done += len(rows)
    if n_packed:
        yield np.flatnonzero(is_called), Packed(packed[:n_packed].T, n_samples)


@contextmanager
def reading(title: str) -> Iterator[None]:
    """Name the file in a library's errors, which are of any type."""
    try:
        yield
    except (MemoryError, ImportError, Warning):
        raise
    except Exception as error:
        if str(error).startswith("features: "):
            raise
        raise ValueError(f"features: {title} cannot be read ({str(error).strip()}).") from error

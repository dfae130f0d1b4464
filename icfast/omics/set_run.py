"""A scan of sets from end to end: test each member as `scan` does, then read them again together.

In that second pass a feature is held only until the last member of its sets has come.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from icfast._blas import single_threaded_blas
from icfast._progress import progress
from icfast._typing import Indices, Mask, UserData
from icfast.inputs.messages import name_items
from icfast.models.fitted import Fitted
from icfast.omics.departures import Column, departures
from icfast.omics.filters import Filters
from icfast.omics.quadratic_form import log_cauchy_combination
from icfast.omics.run import LABELS, Run
from icfast.omics.scanner import q_values
from icfast.omics.set_members import WEIGHTS, Sets, rarer, signed_weights
from icfast.omics.set_tests import set_tests
from icfast.omics.sources import Part, Source, joined, rows_of
from icfast.omics.worker import in_rounds

MOST_MEMBERS = 20_000  # of one set: their covariance takes 3 GB
GROUP_VALUES = 2**19  # in the sets that are tested together
GROUP_SETS = 256
Group = tuple[list[int], list[Column]]  # some sets, and the members of one after another


class SetRun(Run):
    """The arguments are those of `icfast.scan_sets`."""

    method = "p_value: Cauchy combination of saddlepoint burden and SKAT tests"

    def __init__(
        self,
        null_fit: Fitted,
        sources: list[Source],
        sets: UserData,
        sample_ids: UserData = None,
        *,
        weights: str = "beta",
        max_allele_frequency: float | None = None,
        min_allele_count: float | None = None,
        max_missing: float | None = None,
        exclude: UserData = None,
        **options: Any,
    ) -> None:
        if not isinstance(weights, str) or weights not in WEIGHTS:
            raise ValueError(f"weights must be 'beta' or 'flat'; got {weights!r}.")
        most = max_allele_frequency
        if most is not None and not (isinstance(most, Real) and 0 < float(most) <= 0.5):
            raise ValueError(f"max_allele_frequency must be above 0, up to 0.5; got {most!r}.")
        self.sets, self.weights, self.max_frequency = Sets(sets, sources), weights, most
        # These come after the tests, so that a member that is absent can be told from one left out.
        self.kept = Filters(min_allele_count, max_missing, exclude=exclude)
        super().__init__(
            null_fit, sources, sample_ids, include=self.sets.wanted(sources[0]), **options
        )

    def heading(self) -> list[str]:
        return [*super().heading(), f"weights: {self.weights}"]

    def pieces(self) -> Iterator[Part]:
        features, found = self._members()
        is_tested = self._is_kept(features)
        rows = [own[is_tested[own]] for own in found]
        self._check(features, rows)
        features["weight"] = signed_weights(features, self.weights)
        count = features["allele_count"]
        features["rarer_count"] = np.minimum(count, 2 * features["n"] - count)
        filled = [k for k, own in enumerate(rows) if len(own)]

        def work(group: Group) -> Part:
            sets, columns = group
            members = rows_of(features, np.concatenate([rows[k] for k in sets]))
            # One set's members share a null model, and so do one group's sets.
            scanner = self.workers[members["source"][0]].scanner
            tests = set_tests(scanner, members, columns, [len(rows[k]) for k in sets], len(filled))
            advance(len(sets))
            return tests | {"set": np.array(sets)}

        with progress(len(filled), "Testing sets") as advance, single_threaded_blas():
            groups = self._groups(features, {k: rows[k] for k in filled})
            tests = joined([p for done in in_rounds(work, groups, self.n_threads) for p in done])
        yield self._table(features, found, rows, tests)

    def _members(self) -> tuple[Part, list[Indices]]:
        """The tests of all members, and each set's rows among them."""
        parts = [
            part | {"source": np.full(len(part["place"]), k)}
            for k, own in enumerate(self.tests())
            for part in own.read()
        ]
        if not parts:
            raise ValueError(
                f"features has none of the members of sets, such as "
                f"{name_items(self.sets.listed, 3)}. Spell them as icfast.scan names the features."
            )
        found, absent = self.sets.locate(features := joined(parts))
        self.report["features"] = {"read": len(features["place"]), "absent": len(absent)}
        if absent:
            warnings.warn(
                f"features lacks {len(absent):,} of the {len(self.sets.listed):,} members of sets: "
                f"{name_items(absent, 3)}. Their sets are tested without them.",
                stacklevel=5,
            )
        return features, found

    def _is_kept(self, features: Part) -> Mask:
        n, frequency = features["n"], features["allele_frequency"]
        is_kept = np.isfinite(features["neg_log10_p"]) & self.kept.selects(features)
        is_kept &= self.kept.is_complete_enough(features["n_missing"], n + features["n_missing"])
        count = np.where(is_kept, features["allele_count"], 0.0)
        is_kept &= self.kept.has_enough_copies(features, count, n)
        return is_kept & ~(rarer(frequency) > (self.max_frequency or 1.0))

    def _check(self, features: Part, rows: list[Indices]) -> None:
        if not len(used := np.unique(np.concatenate(rows))):
            raise ValueError(
                "No set has a feature left to test: each is filtered out, or has no test in "
                "icfast.scan, whose status says why."
            )
        others = used[np.isnan(features["allele_frequency"][used])]
        if len(others) and (self.weights == "beta" or self.max_frequency):
            raise ValueError(
                "weights='beta' and max_allele_frequency are for genotypes, from 0 to 2, and there "
                f"are other values in {name_items(features['feature'][others], 3)}. Use "
                "weights='flat'."
            )
        null_of = np.array([self.workers.index(each) for each in self.workers])[features["source"]]
        for name, own in zip(self.sets.names, rows, strict=True):
            if len(own) > MOST_MEMBERS:
                raise ValueError(
                    f"sets gives {name!r} {len(own):,} features, and {MOST_MEMBERS:,} is the "
                    "most. Split it."
                )
            if (null_of[own] != null_of[own[:1]]).any():
                raise ValueError(
                    f"sets draws {name!r} from files whose samples differ. Split it, or give "
                    "files with the same samples in the same order."
                )

    def _groups(self, features: Part, rows: dict[int, Indices]) -> Iterator[Group]:
        """The sets, as soon as their members have been read."""
        waiting = sorted(rows, key=lambda k: rows[k][-1], reverse=True)
        uses = np.bincount(np.concatenate(list(rows.values())), minlength=len(features["place"]))
        held: dict[int, Column] = {}
        for read in self._columns(features, uses > 0):
            held |= read
            group: Group = [], []
            last, n_values = max(read), 0
            while waiting and rows[waiting[-1]][-1] <= last:
                own = rows[k := waiting.pop()]
                group[0].append(k)
                group[1].extend(columns := [held[row] for row in own.tolist()])
                n_values += sum(len(samples) for samples, _ in columns)
                uses[own] -= 1
                for row in own[uses[own] == 0].tolist():
                    del held[row]
                if n_values > GROUP_VALUES or len(group[0]) == GROUP_SETS:
                    yield group
                    group, n_values = ([], []), 0
            if group[0]:
                yield group

    def _columns(self, features: Part, is_wanted: Mask) -> Iterator[dict[int, Column]]:
        """A batch at a time, by their rows."""
        labels = {name: features[name] for name in LABELS if name in features}
        for k, (source, worker) in enumerate(zip(self.sources, self.workers, strict=True)):
            if not len(rows := np.flatnonzero(is_wanted & (features["source"] == k))):
                continue
            try:
                for batch in source.fetch(rows_of(labels, rows), self.filters):
                    own, rows = np.split(rows, [len(batch.labels["place"])])
                    read: dict[int, Column] = {}
                    for at, block in worker.blocks(batch):
                        columns = departures(block, worker.is_used, np.arange(len(at)))
                        read.update(zip(own[at].tolist(), columns, strict=True))
                    yield read
            finally:
                source.close()

    def _table(
        self, features: Part, found: list[Indices], rows: list[Indices], tests: Part
    ) -> Part:
        def by_set(values: Any, blank: Any = np.nan) -> Any:
            column = np.full(len(rows), blank, values.dtype)
            column[tests["set"]] = values
            return column

        log_p = np.c_[-np.log(10) * tests["neg_log10_p"], tests["log_p_skat"]]
        # Features that cancel, or that sum to a covariate, leave SKAT alone.
        combined = by_set(log_cauchy_combination(np.where(np.isnan(log_p), log_p[:, 1:], log_p)))
        table = {
            "set": np.fromiter(self.sets.names, object),
            "n_features": np.array([len(own) for own in found]),
            "n_tested": np.array([len(own) for own in rows]),
            "allele_count": np.array([features["rarer_count"][own].sum() for own in rows]),
            **{name: by_set(tests[name]) for name in ("coef", "se", "risk_coef")},
            "direction": by_set(tests["direction"], "none"),
            **{"p_burden": by_set(tests["p_value"]), "p_skat": by_set(np.exp(log_p[:, 1]))},
            **{"p_value": np.exp(combined), "neg_log10_p": abs(combined) / np.log(10)},
            "q_value": q_values(np.exp(combined)),
        }
        if "chromosome" in features:
            first = np.array([own[0] if len(own) else -1 for own in found])
            table["chromosome"] = np.where(first < 0, "", features["chromosome"][first])
            table["position"] = np.where(first < 0, 0, features["position"][first])
        return table

"""`icfast.fit` for a Dask frame: the same Newton driver, on sums over partitions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain
from numbers import Real
from typing import Any

import dask
import pandas as pd

from icfast._extras import require
from icfast._progress import progress
from icfast._typing import UserData
from icfast.inference import spread
from icfast.inference.bias import fit_centres
from icfast.inference.boundary import with_boundary
from icfast.inference.few_groups import frailty_variance
from icfast.inference.frailty_sd import with_restricted_likelihood
from icfast.inference.level_trace import with_level_profile
from icfast.inference.one_sided import tabulate_all
from icfast.inference.sandwich import needs_sandwich, refuse_few_clusters, robust_variance
from icfast.inference.sparse_effects import skew
from icfast.inference.sparse_strata import smoothed
from icfast.inputs.cohort import KINDS, Cohort
from icfast.inputs.encoding import Encoding
from icfast.models.base import Model
from icfast.models.baselines.base import Merged
from icfast.models.build import build_model
from icfast.models.centres import are_few, many_centres, with_indicators_coded
from icfast.models.control import estimate_or_limit, explain
from icfast.models.estimate import Control, NotConverged
from icfast.models.families import Choice
from icfast.models.fitted import Fitted
from icfast.models.variance import Variance
from icfast.partitioned.clusters import PartitionedClusters
from icfast.partitioned.likelihood import PartitionedGroups, PartitionedLikelihood
from icfast.partitioned.partitions import Part, Partitions, in_partition
from icfast.partitioned.request import Request
from icfast.partitioned.survey import Survey, learn, survey_partition

SAMPLE_ROWS = 200_000  # brought to the caller's process, for a warm start and for diagnosis
SAMPLE_CELLS = 10_000_000
GATHERED_CELLS = 200_000_000


def fit_partitions(
    data: Any,
    arguments: dict[str, UserData],
    choice: Choice,
    options: dict[str, Any],
    fixed: Any,
    control: Control,
    missing: str,
    n_threads: int | None,
    of_frailty: tuple[str | None, str | None],
) -> Fitted:
    row, family, kind = choice
    if not row.parametric:
        raise ValueError(
            f"family={family!r} needs all rows in one place. Use family='spline', which is nearly "
            "as flexible, or pass data.compute()."
        )

    def build(sample: Cohort, encoding: Encoding, merged: Merged | None) -> Model:
        own = row.load()
        baseline = merged and own.for_parts(family, kind, sample, merged, **options)
        return build_model(choice, sample, encoding, options, fixed, baseline, *of_frailty, merged)

    return fit_planned(data, arguments, row.positive, build, control, missing, n_threads)


def fit_planned(
    data: Any,
    arguments: dict[str, UserData],
    positive: bool | None,
    build: Callable[[Cohort, Encoding, Merged | None], Model],
    control: Control,
    missing: str,
    n_threads: int | None,
    recode: Callable[[Cohort, Encoding], tuple[Cohort, Encoding]] = lambda *rows: rows,
) -> Fitted:
    """`build` gives the model, from all the rows or from a sample and summaries of the parts."""
    require("distributed", "dask")
    if "episodes" in arguments and "id" not in arguments:
        raise ValueError("episodes needs id, to say which rows belong to the same subject.")
    if "id" in arguments and "episodes" not in arguments:
        raise ValueError(
            "A Dask fit holds no rows, so it has no use for id=. Give it to with_rows."
        )
    request = Request.of(arguments, data._meta, positive, missing)
    data = data[[key for key in data.columns if str(key) in request.columns]]
    if keys := _kept_together(arguments):  # sorted, as a shuffle's order is arbitrary
        data = data.shuffle(on=keys[0]).map_partitions(pd.DataFrame.sort_values, [*chain(*keys)])
    frames = data.to_delayed()
    n_sampled = 1 + min(SAMPLE_ROWS, SAMPLE_CELLS // len(request.columns)) // len(frames)

    def surveyed(n_sampled: int) -> list[Survey]:
        survey = dask.delayed(partial(_survey, request, n_sampled))
        return list(dask.compute(*(survey(*each) for each in enumerate(frames))))

    def gathered(n_rows: int, reason: str) -> list[Survey]:
        if n_rows * len(request.columns) > GATHERED_CELLS:
            raise ValueError(
                f"{reason} gathers the model's columns in one process, and {n_rows:,} rows are "
                f"over the limit of {GATHERED_CELLS:,} values. Pass data.compute() if they fit in "
                "memory, or pass the groups as cluster."
            )
        return surveyed(n_rows)

    def in_memory(cohort: Cohort, encoding: Encoding, n_dropped: int) -> Fitted:
        whole = fit_centres(build(cohort, encoding, None), cohort, n_threads, control)
        tabulate_all(whole)
        skew(whole)
        spread.traced(whole)
        smoothed(whole)
        whole.known_kinds, whole.known_sampling = whole.kind_counts, whole.sampling
        return replace(whole, n_dropped=n_dropped, rows=None)

    surveys = surveyed(n_sampled)
    sample, encoding = recode(*learn(request, surveys, n_threads))
    n_dropped = sum(survey.n_dropped for survey in surveys)
    n_rows = sum(survey.n_rows for survey in surveys) - n_dropped
    if sum(len(survey.sample) for survey in surveys) >= n_rows:  # all are in this process already
        return in_memory(sample, encoding, n_dropped)

    refuse_few_clusters(sample, len(encoding.names))
    has_groups = "frailty" in arguments  # whose labels each partition learns for itself
    coding = replace(encoding, labels=encoding.labels | ({"frailty": []} if has_groups else {}))
    read = partial(Part.read, request, coding, n_threads or 1)
    width = sum(len(design.names) for design in encoding.designs) + len(request.arguments)
    parts = Partitions(
        [dask.delayed(read)(*each) for each in enumerate(frames)], 8 * n_rows * width
    )
    model = build(sample, encoding, parts.of_cohorts)
    scaled = replace(sample, counts=sample.row_counts() * n_rows / len(sample))
    centres = many_centres(model, with_indicators_coded(scaled))
    is_vast = (n_rows + n_dropped) * len(request.columns) > GATHERED_CELLS
    if centres is not None and not (is_vast and are_few(scaled, centres)):
        surveys = gathered(n_rows + n_dropped, f"Correcting the bias from many small {centres}")
        return in_memory(*recode(*learn(request, surveys, n_threads)), n_dropped)
    try:
        with progress(None, "Passes over the rows") as advance:
            on_sample = model.likelihood(sample, n_threads)
            likelihood = PartitionedLikelihood(model, parts, n_rows, on_sample, advance)
            if has_groups:
                likelihood, labels = PartitionedGroups.of(likelihood)
            model, estimate = estimate_or_limit(model, likelihood, control, refuse_collinear=True)
            estimate = with_boundary(model, likelihood.of_model(model), estimate)
    except NotConverged as failure:
        error = explain(failure, model, sample, control)
        raise type(error)(
            f"The fit to all {n_rows:,} rows reached no maximum. A sample of {len(sample):,} of "
            f"them suggests why. {error}"
        ) from None
    likelihood = replace(likelihood, advance=lambda: None)
    variance, n_clusters = Variance(estimate.cov), None
    if needs_sandwich(sample):
        source = PartitionedClusters(parts, model, estimate.theta, on_sample)
        variance = robust_variance(model, likelihood, estimate, source)
        n_clusters = source.n_clusters
    elif has_groups:
        variance = frailty_variance(model, likelihood.of_model(model), estimate)
    variance = with_level_profile(model, likelihood.of_model(model), estimate, variance)
    kinds = dict(zip(KINDS, parts.total(Part.kind_counts).tolist(), strict=True))
    fit = Fitted(model, estimate, variance, sum(kinds.values()), n_dropped, None, n_threads, kinds)
    fit.known_sampling = sample.sampling(n_clusters)
    tabulate_all(fit, likelihood.of_model)
    skew(fit, likelihood.of_model(model))
    spread.traced(fit, likelihood.of_model(model))
    smoothed(fit, likelihood.of_model)
    if has_groups:
        fit = with_restricted_likelihood(fit, likelihood.of_model(model))
        known = replace(encoding, labels=encoding.labels | {"frailty": labels})
        fit.spec = replace(model, encoding=known)
    return fit


def _kept_together(arguments: dict[str, UserData]) -> list[list[str]]:
    """The columns of any groups, then of any subjects, whose rows must share a partition."""
    given = (arguments[name] for name in ("frailty", "id") if name in arguments)
    return [[own] if isinstance(own, str) else [*own] for own in given if not isinstance(own, Real)]


def _survey(request: Request, n_sampled: int, number: int, frame: pd.DataFrame) -> Survey:
    with in_partition(number):
        return survey_partition(request, n_sampled, frame)

"""A baseline made of one for each transition, whose inputs follow one another."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, cycle, islice, tee
from typing import Any, ClassVar, Self

import numpy as np

from icfast._kernels.base.row_model import RowModel
from icfast._kernels.combining.multistate import Competing
from icfast._typing import Floats, Indices, Mask
from icfast.distributions.evaluation import INFINITY, common_shape, run_kernel
from icfast.distributions.first_event import FirstEvent
from icfast.inputs.arguments import keyed_name
from icfast.inputs.cohort import Cohort
from icfast.inputs.encoding import Encoding
from icfast.models.baselines.base import Baseline, Readable
from icfast.models.baselines.weights import Weights
from icfast.models.estimate import Estimate, NotConverged
from icfast.models.families import FAMILIES
from icfast.models.solver import Solver
from icfast.optimize.multistart import is_worth_searching

ROW_COST = 16  # a row's integral costs at least so many rows of a single event


@dataclass(frozen=True, slots=True)
class Transitions(Baseline):
    """The first `n_exits` transitions leave the initial state."""

    names: tuple[str, ...]
    parts: tuple[Baseline, ...]
    with_offset: tuple[str, ...] = ()  # the names of those whose log hazard has the offset

    title: ClassVar[str]  # stands for the family
    seen: ClassVar[tuple[str, ...]] = ("events",)  # what is counted of each transition
    time_name = "time to the first event"

    @classmethod
    @abstractmethod
    def find_names(cls, cohort: Cohort, encoding: Encoding) -> list[str]:
        """The transitions of these rows."""

    @classmethod
    @abstractmethod
    def check_names(cls, names: list[str]) -> None:
        """Refuse transitions that the model cannot have."""

    @classmethod
    @abstractmethod
    def separate(cls, cohort: Cohort, encoding: Encoding, names: list[str]) -> Iterator[Cohort]:
        """Each transition's rows as those of a single event, with unknown times at midpoints.

        They are biased, and serve only for knots, starting values and diagnosis.
        """

    @abstractmethod
    def data(self, cohort: Cohort, encoding: Encoding) -> list[Floats]:
        """The kernel's last inputs, validated."""

    @property
    @abstractmethod
    def n_exits(self) -> int: ...

    @abstractmethod
    def join(self, kernels: list[RowModel]) -> RowModel:
        """The model's kernel, from its transitions'."""

    @abstractmethod
    def states(self, inputs: Floats, given: Floats, times: Floats) -> Floats:
        """(states, 1 + inputs, ...): the probability of each of some disjoint states at `times`,
        from the initial one at `given`, and then its gradient."""

    @abstractmethod
    def outcomes(self, incidence: bool) -> dict[str, list[int]]:
        """What is reported, as sums of `states`: those that users know, or each transition's
        cumulative incidence."""

    @abstractmethod
    def record(
        self, lower: Floats, upper: Floats, first: Indices, times: list[Floats], end: Floats
    ) -> dict[str, Any]:
        """The columns of a study that ends at `end`. The `first` transition was at `times[0]`,
        between these visits, and the later ones would follow at the other `times`."""

    @property
    def main_transition(self) -> str | None:
        """The one that a scan tests unless told otherwise."""
        return self.names[0] if len(self.names) == 1 else None

    def curves(self) -> list[tuple[Baseline, slice]]:
        return [(part, at) for _, part, at in self.each()]

    def each(self) -> Iterator[tuple[str, Baseline, slice]]:
        """Every transition's name and baseline, with the place of its inputs."""
        start = 0
        for name, part in zip(self.names, self.parts, strict=True):
            yield name, part, slice(start, start := start + len(part.param_names))

    def kernel(self) -> RowModel:
        return self.join([part.kernel() for part in self.parts])

    def exit_kernel(self) -> Competing:
        return Competing([part.kernel() for part in self.parts[: self.n_exits]])

    def distribution(self, inputs: Floats) -> FirstEvent:
        parts = [part.distribution(inputs[at]) for _, part, at in [*self.each()][: self.n_exits]]
        kernel = self.exit_kernel()
        return FirstEvent(parts, kernel, inputs[: kernel.n_params])

    def exits(self, inputs: Floats, given: Floats, times: Floats) -> Floats:
        """As `states`: the initial one, then having left it by each exit."""
        kernel, until = self.exit_kernel(), self.horizon(inputs, given, times)
        rows = [(until, INFINITY, 0.0), *((given, until, k) for k in range(self.n_exits))]
        return np.array(
            [
                probability(kernel, lower, upper, inputs, np.array(float(k)), given, INFINITY)
                for lower, upper, k in rows
            ]
        )

    def horizon(self, inputs: Floats, given: Floats, times: Floats) -> Floats:
        """`times`, but none later than that by which all who ever leave have left."""
        first = self.distribution(inputs)
        at_given, by_then = first.cumulative_hazard(given), first.cumulative_hazard(times)
        if (times < np.inf).all() and (by_then < at_given + 750).all():
            return times
        with np.errstate(all="ignore"):
            last = first._inverse_cumulative_hazard(np.minimum(by_then, at_given + 750))
        return np.clip(last, np.nextafter(given, np.inf), times)

    def estimate(self, solver: Solver, starts: Iterable[Floats] = ()) -> Estimate:
        """From the first of `starts` that serves, or else from hazards of a typical size.

        Unseen transitions make the likelihood a mixture, so a small flexible fit tries two.
        """
        layout, weights = solver.likelihood.layout, self.weights()
        layout.split(rough := np.zeros(layout.size))[1][:] = np.equal(self.floors, 0)
        starts, again = tee(chain(starts, [rough]))
        has_weights = weights.is_weight.any() and not solver.control.ridge
        if has_weights and solver.likelihood.cohort.cutoff is None:
            is_late = solver.restart or self.n_exits < len(self.parts)  # as a later state always is
            is_tiny = is_worth_searching(ROW_COST * solver.n_rows, layout.size)
            solver = replace(solver, restart=is_late and is_tiny)
        found: list[Estimate] = []
        for start in islice(again, 2 if has_weights else 0):
            with suppress(NotConverged):
                found.append(weights.first_maximum(solver, [weights.start(start, layout)]))
            if found and not is_worth_searching(solver.n_rows, layout.size):
                break
        if found:
            best = max(found, key=lambda estimate: estimate.loglik)
            with suppress(NotConverged):
                return weights.highest_maximum(solver, best)
            starts = chain([best.theta], starts)
        estimate = solver.maximise(self.kernel(), starts)  # whose failure can be diagnosed
        if has_weights:
            with suppress(NotConverged):
                return weights.first_maximum(solver, [weights.start(estimate.theta, layout)])
        if self.make_roots_positive(layout.split(estimate.theta)[1]):
            return solver.maximise_holding(estimate.theta, np.zeros(layout.size, bool))
        return estimate

    @property
    def known_from(self) -> float:
        return max(part.known_from for part in self.parts[: self.n_exits])

    def straight(self) -> tuple[Self, list[int]]:
        parts, sources = zip(*(part.straight() for part in self.parts), strict=True)
        line = replace(self, parts=parts)
        return line, [
            at.start + j for (*_, at), own in zip(line.each(), sources, strict=True) for j in own
        ]

    def weights(self) -> Weights:
        each, places = [part.weights() for part in self.parts], [at for *_, at in self.each()]
        edges = np.cumsum([0, *(own.kernel.n_params for own in each)])
        parts = [*zip(each, places, edges, edges[1:], strict=False)]
        return Weights(
            self.join([own.kernel for own in each]),
            self.kernel(),
            np.concatenate([own.is_weight for own in each]),
            np.concatenate([own.is_held for own in each]),
            lambda inputs: np.concatenate([own.to_weights(inputs[at]) for own, at, *_ in parts]),
            lambda roots: np.concatenate(
                [own.from_roots(roots[..., a:b]) for own, _, a, b in parts], axis=-1
            ),
            {at.start: int(a) for _, at, a, _ in parts}.__getitem__,
            is_integrated=True,
        )

    def state(self) -> dict[str, Any]:
        return {
            "transitions": [
                {"name": name, "family": part.family, "baseline": part.state()}
                | ({"has_offset": True} if name in self.with_offset else {})
                for name, part, _ in self.each()
            ]
        }

    @property
    def param_names(self) -> tuple[str, ...]:
        return tuple(f"{name}:{own}" for name, part, _ in self.each() for own in part.param_names)

    @property
    def predictor_inputs(self) -> Mapping[str, int]:
        return {keyed_name(name): at.start for name, _, at in self.each()}

    @property
    def offset_inputs(self) -> Mapping[str, int]:
        return {key: self.predictor_inputs[key] for key in map(keyed_name, self.with_offset)}

    def counted(self, events: Sequence[float]) -> list[str]:
        """A line of the printout for each transition, given how many of it were seen."""
        return [
            "; ".join(
                [f"{name}: {count:,.0f} {seen}", f"{part.family} hazard", *part.description()]
                + ["with the offset"] * (name in self.with_offset)
            )
            for (name, part, _), count, seen in zip(self.each(), events, cycle(self.seen))
        ]

    @property
    def is_readable(self) -> tuple[bool, ...]:
        return tuple(flag for part in self.parts for flag in part.is_readable)

    def readable(self, inputs: Floats) -> Readable:
        return [
            (f"{name}: {what}", link, values)
            for name, part, at in self.each()
            for what, link, values in part.readable(inputs[at])
        ]

    def unstandardised(self) -> Self:
        return replace(self, parts=tuple(part.unstandardised() for part in self.parts))

    def measured_in(self, origin: float, unit: float) -> Self:
        return replace(self, parts=tuple(part.measured_in(origin, unit) for part in self.parts))

    def to_reported(self, intercepts: Any) -> Any:
        reported = [part.to_reported(intercepts[..., at]) for _, part, at in self.each()]
        return np.concatenate(reported, axis=-1)

    @property
    def floors(self) -> tuple[float, ...]:
        return sum((part.floors for part in self.parts), ())

    @property
    def prior_scales(self) -> tuple[float, ...]:
        return sum((part.prior_scales for part in self.parts), ())

    @property
    def can_close_in(self) -> bool:
        return False  # no stratum is set aside, as its rows serve several transitions

    @property
    def needed_inputs(self) -> list[int]:
        """A later transition's hazard may be 0, as when every death could follow an illness."""
        return self.parts[0].needed_inputs

    @property
    def proportional(self) -> str | None:
        return None  # each hazard is, but not their sum

    def contains(self, other: Baseline) -> bool:
        if not (isinstance(other, type(self)) and self.names == other.names):
            return False
        return self.with_offset == other.with_offset and all(
            small.family in (large.family, *FAMILIES[large.family].special_cases)
            and large.contains(small)
            for large, small in zip(self.parts, other.parts, strict=True)
        )

    def make_roots_positive(self, intercepts: Floats) -> bool:
        changed = [part.make_roots_positive(intercepts[..., at]) for _, part, at in self.each()]
        return any(changed)

    @property
    def has_simplex(self) -> bool:
        kinds = {part.has_simplex for part in self.parts if 0 in part.floors}
        if len(kinds) > 1:
            raise ValueError(
                "The posterior has no default prior for piecewise and spline hazards in one "
                "model. Use one of the two families for all the flexible transitions."
            )
        return any(kinds)

    def allows(self, intercepts: Floats) -> Mask | bool:
        each = (part.allows(intercepts[..., at]) for _, part, at in self.each())
        return reduce(np.logical_and, each)


def probability(
    kernel: RowModel, lower: Floats, upper: Floats, inputs: Floats, *data: Floats
) -> Floats:
    """(1 + inputs, ...): a probability and its gradient. The kernel takes the first inputs."""
    columns, m = [lower, upper, *inputs[: kernel.n_params], *data], kernel.n_params
    shape = common_shape(columns)
    value, gradient = np.empty(shape), np.empty((*shape, m))
    run_kernel(kernel, columns, [value, gradient], None)
    terms = np.zeros((1 + len(inputs), *shape))
    terms[0] = np.exp(value)
    terms[1 : 1 + m] = terms[0] * np.where(terms[0] > 0, np.moveaxis(gradient, -1, 0), 0.0)
    return terms

# icfast: vectorised
"""The kernels of competing risks and of the illness-death model. Each does its own truncation.

The parameters are each transition's in turn. An *event* is a transition's position, or NO_EVENT.
"""

import numpy as np

from libc.math cimport INFINITY, fabs
from libc.string cimport memcpy

from icfast._kernels.base.row_model cimport (
    TILE, RowModel, Tile, column_count, copy_terms, scratch, term_count,
)
from icfast._kernels.base.vecmath cimport at_least, at_most
from icfast._kernels.combining.combination cimport Combination
from icfast._kernels.combining.integral cimport Batch, Integral, Panel, Waiting, push
from icfast._kernels.combining.terms cimport add_terms, clear_terms, mix

cdef enum:
    MOST_TRANSITIONS = 20
    N_EXITS = 2  # from being well

MAX_TRANSITIONS = MOST_TRANSITIONS
cdef double NO_EVENT = -1.0, ILLNESS = 0.0, DEATH = 1.0, DEATH_AFTER_ILLNESS = 2.0


cdef class Passage(RowModel):
    """The density of leaving the initial state at `lower` by the event, which is the last input;
    or, if `upper` is open, the probability of staying until then.

    The first `n_exits` transitions leave that state. The survival of any later one divides.
    """

    cdef tuple held  # keeps the pointers below alive
    cdef void* kernels[MOST_TRANSITIONS]
    cdef Py_ssize_t first[MOST_TRANSITIONS + 1]  # each transition's first input
    cdef Py_ssize_t n_transitions, n_exits

    def __init__(self, kernels, Py_ssize_t n_exits):
        cdef RowModel kernel
        cdef Py_ssize_t k
        if not n_exits <= len(kernels) <= MOST_TRANSITIONS:
            raise IndexError("too few or too many transitions")
        self.held, self.n_transitions, self.n_exits = tuple(kernels), len(kernels), n_exits
        for k, kernel in enumerate(self.held):
            if kernel.n_inputs != kernel.n_params:
                raise IndexError("a transition's kernel takes data")
            self.kernels[k], self.first[k + 1] = <void*>kernel, self.first[k] + kernel.n_params
            self.n_scratch = max(self.n_scratch, column_count(kernel))
            self.cost += kernel.cost
        self.n_params = self.first[self.n_transitions]
        self.n_inputs = self.n_params + 1

    def kinks(self):
        return np.unique(np.concatenate([kernel.kinks() for kernel in self.held]))

    cdef void fill(self, Tile* tile) noexcept nogil:
        clear_terms(tile.terms, self.n_params, tile.n, tile.order)
        self.add(tile, 0, self.n_exits, 1.0, tile.terms)
        self.add(tile, self.n_exits, self.n_transitions, -1.0, tile.terms)

    cdef void add(
        self, Tile* tile, Py_ssize_t start, Py_ssize_t stop, double sign, double* total
    ) noexcept nogil:
        """For these transitions, the event's own term and the others' log-survival."""
        cdef Py_ssize_t i, k
        cdef const double* event = tile.inputs + self.n_params * TILE
        cdef double[TILE] upper
        cdef Tile own = tile[0]
        own.upper, own.terms = &upper[0], scratch(self, tile)
        for k in range(start, stop):
            for i in range(tile.n):
                upper[i] = tile.upper[i] if event[i] == <double><int>k else INFINITY
            own.inputs = tile.inputs + self.first[k] * TILE
            (<RowModel>self.kernels[k]).fill(&own)
            add_terms(
                total, self.n_params, own.terms, self.first[k], self.first[k + 1] - self.first[k],
                sign, tile.n, tile.order,
            )


cdef class PassageWithin(Integral):
    """`Passage` in (lower, upper]. Bounds in the wrong order have no probability."""

    def __init__(self, Passage inner):
        super().__init__(inner, 0, True)

    cdef void begin(self, Tile* tile, Waiting* waiting) noexcept nogil:
        cdef Py_ssize_t i, n_known = 0
        cdef bint[TILE] is_known
        cdef Tile inner = self.inner_tile(tile)
        cdef double[TILE] upper
        for i in range(tile.n):
            is_known[i] = (tile.lower[i] == tile.upper[i]) | (tile.upper[i] == INFINITY)
            upper[i] = tile.upper[i] if is_known[i] else INFINITY
            n_known += is_known[i]
        if n_known:
            inner.upper = &upper[0]
            self.inner.fill(&inner)
            copy_terms(inner.terms, self.n_params, tile)
        else:
            clear_terms(tile.terms, self.n_params, tile.n, tile.order)
        for i in range(tile.n):
            if not is_known[i]:
                tile.terms[i] = -INFINITY
                push(waiting, i, Panel(tile.lower[i], tile.upper[i] - tile.lower[i], 0.0, 0))

    cdef void place(self, Tile* tile, Batch* batch) noexcept nogil:
        """Rounding must not take a node out of its interval, whose ends may be knots."""
        cdef Py_ssize_t i, j
        for j in range(batch.n):
            i = batch.row[j]
            batch.lower[j] = batch.upper[j] = at_most(
                at_least(batch.at[j], tile.lower[i] * (1.0 + 2.3e-16)), tile.upper[i]
            )


cdef class MultiState(Combination):
    """Has three columns of data, and room for two sets of terms: a part's and the window's."""

    cdef Passage passage

    def __init__(self, kernels, Py_ssize_t n_exits):
        self.passage = Passage(kernels, n_exits)
        super().__init__(
            PassageWithin(self.passage), 0, 2, 2 * term_count(self.passage.n_params, 2)
        )
        self.cost = self.inner.cost

    def first_inputs(self):
        """Each transition's, to which its covariates and any offset add."""
        return [self.passage.first[k] for k in range(self.passage.n_transitions)]

    cdef Tile with_event(self, Tile* tile, double** event) noexcept nogil:
        """The inner kernel's tile, whose column of events is the caller's to fill."""
        cdef Tile inner = self.inner_tile(tile)
        cdef double* inputs = inner.terms - self.inner.n_inputs * TILE
        cdef Py_ssize_t k
        for k in range(self.n_params):
            memcpy(inputs + k * TILE, tile.inputs + k * TILE, 8 * tile.n)
        inner.inputs, event[0] = inputs, inputs + self.n_params * TILE
        return inner

    cdef double* window_terms(self, Tile* tile) noexcept nogil:
        return self.own_columns(tile) + term_count(self.n_params, 2) * TILE

    cdef void add_cancelled(self, Tile* tile, double* size) noexcept nogil:
        """`fill` leaves its size as the window's value."""
        cdef const double* window = self.window_terms(tile)
        cdef Py_ssize_t i
        self.inner.add_cancelled(tile, size)
        for i in range(tile.n):
            size[i] += 64.0 * fabs(window[i])


cdef class Competing(MultiState):
    """The integral over the interval of h_cause S, where S is the product of all survivals.

    The data are the cause (NO_EVENT for any), then the ends of the window (entry, cutoff].
    """

    def __init__(self, kernels):
        super().__init__(kernels, len(kernels))

    cdef void fill(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t i, n = tile.n, m = self.n_params, n_truncated = 0
        cdef const double* cause = tile.inputs + m * TILE
        cdef const double* entry = cause + TILE
        cdef const double* cutoff = entry + TILE
        cdef double* window = self.window_terms(tile)
        cdef double[TILE] lower, upper, any_cause
        for i in range(n):
            lower[i] = at_least(tile.lower[i], entry[i])
            upper[i] = at_most(tile.upper[i], cutoff[i])
            n_truncated += (entry[i] > 0.0) | (cutoff[i] < INFINITY)
            any_cause[i], window[i] = NO_EVENT, 0.0
        self.leave_within(tile, lower, upper, cause, tile.terms)
        if n_truncated:
            self.leave_within(tile, entry, cutoff, any_cause, window)
            add_terms(tile.terms, m, window, 0, m, -1.0, n, tile.order)

    cdef void leave_within(
        self, Tile* tile, const double* lower, const double* upper, const double* cause,
        double* total,
    ) noexcept nogil:
        """Any cause is a sum over them all, as a difference of survivals would cancel."""
        cdef Py_ssize_t i, k, n = tile.n, m = self.n_params, n_any = 0
        cdef double* event
        cdef double[TILE] if_any
        cdef Tile inner = self.with_event(tile, &event)
        for i in range(n):
            event[i] = at_least(cause[i], 0.0)
            if_any[i] = upper[i] if (cause[i] < 0.0) & (upper[i] < INFINITY) else -1.0
            n_any += if_any[i] >= 0.0
        inner.lower, inner.upper = lower, upper
        self.inner.fill(&inner)
        for k in range(term_count(m, tile.order)):
            memcpy(total + k * TILE, inner.terms + k * TILE, 8 * n)
        inner.upper = &if_any[0]
        for k in range(1, self.passage.n_exits if n_any else 0):
            for i in range(n):
                event[i] = k
            self.inner.fill(&inner)
            mix(total, inner.terms, m, n, tile.order)


cdef class IllnessDeath(MultiState):
    """Falling ill in the interval and living to the exit; or, if `upper` is open, falling ill
    unseen before the exit or staying well until then.

    The data are the time of exit, whether it is a death, and the time of entry.
    """

    def __init__(self, kernels):
        if len(kernels) != 3:
            raise IndexError("there are three transitions")
        super().__init__(kernels, N_EXITS)

    cdef void fill(self, Tile* tile) noexcept nogil:
        cdef Py_ssize_t i, n = tile.n, m = self.n_params
        cdef const double* exit = tile.inputs + m * TILE
        cdef const double* died = exit + TILE
        cdef const double* entry = died + TILE
        cdef double* part = self.own_columns(tile)
        cdef double* window = self.window_terms(tile)
        cdef double* event
        cdef double[TILE] lower, upper, cancelled
        cdef Tile inner = self.with_event(tile, &event)
        for i in range(n):
            lower[i], event[i] = at_least(tile.lower[i], entry[i]), ILLNESS
            upper[i] = at_most(tile.upper[i], exit[i])
            # Only an exact onset is a point; otherwise no time is left in which to fall ill.
            if (lower[i] == upper[i]) & (tile.lower[i] < tile.upper[i]):
                upper[i] = -1.0
        inner.lower, inner.upper = &lower[0], &upper[0]
        self.inner.fill(&inner)
        copy_terms(inner.terms, m, tile)

        inner.lower = inner.upper = exit
        for i in range(n):
            event[i] = DEATH_AFTER_ILLNESS if died[i] else NO_EVENT
        clear_terms(part, m, n, tile.order)
        self.passage.add(&inner, N_EXITS, 3, 1.0, part)
        add_terms(tile.terms, m, part, 0, m, 1.0, n, tile.order)
        for i in range(n):  # survival after the onset is a difference, which may be all rounding
            cancelled[i] = fabs(part[i]) if tile.terms[i] > -INFINITY else 0.0
            if cancelled[i] > 1e10 * (1.0 + fabs(tile.terms[i])):
                tile.terms[i] = -INFINITY
        for i in range(n):
            event[i] = DEATH if died[i] else NO_EVENT
        clear_terms(part, m, n, tile.order)
        self.passage.add(&inner, 0, N_EXITS, 1.0, part)
        for i in range(n):
            part[i], event[i] = part[i] if tile.upper[i] == INFINITY else -INFINITY, NO_EVENT
        mix(tile.terms, part, m, n, tile.order)

        inner.lower = entry
        clear_terms(window, m, n, tile.order)
        self.passage.add(&inner, 0, N_EXITS, 1.0, window)
        add_terms(tile.terms, m, window, 0, m, -1.0, n, tile.order)
        for i in range(n):
            window[i] = fabs(window[i]) + cancelled[i]

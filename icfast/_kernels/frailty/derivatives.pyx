# icfast: vectorised
"""The derivatives of the logarithms of groups' integrals (Louis 1982, JRSS B 44).

With G_j and H_j those of the integrand's logarithm at node j, and p_j the node's weight,

    g = sum of p_j G_j        H = sum of p_j (H_j + (G_j - g)(G_j - g)')

Each group works only on the parameters that its rows touch, so other strata cost it nothing.
"""

cimport numpy as cnp
from libc.stdlib cimport calloc, free
from libc.string cimport memset

from icfast._kernels.base.arrays cimport doubles, indices, new_matrix
from icfast._kernels.base.gram cimport LANES, ZEROS, across_lanes, lanes
from icfast._kernels.base.row_model cimport TILE, hessian_term, term_count
from icfast._kernels.frailty.density cimport density_slopes
from icfast._kernels.frailty.groups cimport GroupedRows, Run, Sweep

cnp.import_array()


cdef struct Work:
    Py_ssize_t size, m, n_entries, count, n_slots
    int order
    double weight  # the group's
    const Py_ssize_t* acts_on
    Py_ssize_t* slot_of  # by parameter; 0 if the group has not touched it
    Py_ssize_t* parameter  # by slot; the first is sd
    double* p  # by node
    double* u
    double* by_node  # (slots, count): G
    double* means  # a run's share of the mean of each term, or of each slot's G
    double* half  # (size, size), which with its transpose sums to the Hessian


def differentiate(
    GroupedRows rows, grids, cnp.ndarray posterior, group_weights,
    cnp.ndarray values, cnp.ndarray positions, cnp.ndarray acts_on, Py_ssize_t size, int order,
    scores, covariances,
):
    """(size + 1, size): a matrix that with its transpose sums to the Hessian, then the gradient.

    Entry e of row i adds values[i, e] times the parameter at positions[i, e] to the input
    acts_on[e]. The last of the `size` parameters is sd. Each count of nodes is a multiple of 8.
    `scores`, (groups, size) or None, takes each group's g. `covariances`, (groups, size + 2) or
    None, takes its covariance of u with G, and then the mean and variance of u.
    """
    cdef Sweep sweep
    cdef Work work
    memset(&work, 0, sizeof(Work))
    cdef Run* run
    cdef Py_ssize_t r, g, m = rows.model.n_params, n_entries = len(acts_on)
    cdef Py_ssize_t most = grids[3].max(initial=0), n_means = max(term_count(m, 2) + m, size)
    cdef const double* value = doubles(values, rows.n_rows * n_entries)
    cdef const Py_ssize_t* position = indices(positions, rows.n_rows * n_entries)
    cdef const double* weight = doubles(group_weights, rows.n_groups)
    cdef const double* p = doubles(posterior, (grids[3] + grids[4]).max(initial=0))
    cdef double* score = doubles(scores, rows.n_groups * size)
    cdef double* covariance = doubles(covariances, rows.n_groups * (size + 2))
    cdef cnp.ndarray result = new_matrix(size + 1 if order == 2 else 1, size)
    work.half, work.acts_on = doubles(result, 0), indices(acts_on, 0)
    cdef double* gradient = work.half + (size * size if order == 2 else 0)
    work.size, work.m, work.n_entries, work.order = size, m, n_entries, order
    rows.begin(&sweep, grids, order, (size + 2) * most + n_means)
    work.p, work.u, work.by_node = sweep.spare, sweep.spare + most, sweep.spare + 2 * most
    work.means = work.by_node + size * most
    work.slot_of = <Py_ssize_t*>calloc(2 * size, sizeof(Py_ssize_t))
    if work.slot_of == NULL:
        free(sweep.block)
        raise MemoryError()
    work.parameter = work.slot_of + size
    with nogil:
        while rows.advance(&sweep):
            for r in range(sweep.n_runs):
                run = sweep.runs + r
                g = sweep.grids.group[run.grid]
                if run.node == 0 and run.row == rows.starts[g]:
                    work.weight = weight[g] if weight else 1.0
                    open_group(&work, &sweep, run.grid, p, rows.sds[g] * rows.is_gamma)
                add_run(
                    &work, run, sweep.tile.terms + run.at,
                    rows.counts[run.row] if rows.counts else 1.0,
                    value + run.row * n_entries, position + run.row * n_entries,
                )
                if run.node + run.length == work.count and run.row + 1 == rows.starts[g + 1]:
                    close_group(
                        &work, gradient, score + g * size if score else NULL,
                        covariance + g * (size + 2) if covariance else NULL,
                    )
    free(work.slot_of)
    free(sweep.block)
    return result


cdef inline double product(const double* x, const double* y, Py_ssize_t n) noexcept nogil:
    """Of aligned vectors whose length is a multiple of 8."""
    cdef lanes total = ZEROS
    cdef Py_ssize_t j
    for j in range(n // LANES):
        total = total + (<const lanes*>x)[j] * (<const lanes*>y)[j]
    return across_lanes(total)


cdef inline void add_scaled(double a, const double* x, Py_ssize_t n, double* out) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n // LANES):
        (<lanes*>out)[j] = (<lanes*>out)[j] + a * (<const lanes*>x)[j]


cdef inline void multiply(double* x, const double* y, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n // LANES):
        (<lanes*>x)[j] = (<lanes*>x)[j] * (<const lanes*>y)[j]


cdef inline void clear(double* x, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n // LANES):
        (<lanes*>x)[j] = ZEROS


cdef inline void open_group(
    Work* work, Sweep* sweep, Py_ssize_t k, const double* posterior, double q
) noexcept nogil:
    """Starts with the derivatives of the frailty's own density, which has sd in it if q has."""
    cdef Py_ssize_t j, n = sweep.grids.count[k]
    cdef double first = sweep.grids.first[k], step = sweep.grids.step[k]
    cdef double* by_sd = work.by_node
    cdef double* curve = by_sd + n
    work.count, work.n_slots, work.parameter[0] = n, 1, work.size - 1
    posterior += sweep.grids.offset[k]
    for j in range(n):
        work.p[j], work.u[j] = posterior[j], first + <int>j * step
    if q == 0.0:
        clear(by_sd, n)
        return
    density_slopes(work.u, q, n, by_sd, curve)
    if work.order == 2:
        work.half[work.size * work.size - 1] += 0.5 * work.weight * product(work.p, curve, n)


cdef inline void add_run(
    Work* work, Run* run, double* terms, double count, const double* value,
    const Py_ssize_t* position,
) noexcept nogil:
    cdef Py_ssize_t j, k, e, f, a, b, slot, m = work.m, n = run.length, size = work.size
    cdef Py_ssize_t n_terms = term_count(m, work.order)
    cdef const double* p = work.p + run.node
    cdef const double* u = work.u + run.node
    cdef double* column
    cdef double* row
    cdef double scale
    if p[0] == 0.0 or p[n - 1] == 0.0:  # an impossible node, far out, has no finite derivatives
        for k in range(1, n_terms):
            for j in range(n):
                terms[k * TILE + j] = terms[k * TILE + j] if p[j] > 0.0 else 0.0
    for e in range(work.n_entries):
        slot = work.slot_of[position[e]]
        if slot == 0:
            slot = work.slot_of[position[e]] = work.n_slots
            work.parameter[slot], work.n_slots = position[e], slot + 1
            clear(work.by_node + slot * work.count, work.count)
        column = work.by_node + slot * work.count + run.node
        add_scaled(count * value[e], terms + (1 + work.acts_on[e]) * TILE, n, column)
    multiply(terms + TILE, u, n)
    add_scaled(count, terms + TILE, n, work.by_node + run.node)
    if work.order < 2:
        return

    for k in range(1 + m, n_terms):
        work.means[k] = product(p, terms + k * TILE, n)
    for a in range(m):  # the second derivatives by each input and sd
        column = terms + hessian_term(m, a, 0) * TILE
        multiply(column, u, n)
        work.means[n_terms + a] = product(p, column, n)
    column, count = terms + hessian_term(m, 0, 0) * TILE, count * work.weight
    multiply(column, u, n)
    work.half[size * size - 1] += 0.5 * count * product(p, column, n)
    for e in range(work.n_entries):
        a, scale, row = work.acts_on[e], count * value[e], work.half + position[e] * size
        for f in range(e):
            b = work.acts_on[f]
            k = hessian_term(m, max(a, b), min(a, b))
            row[position[f]] += scale * value[f] * work.means[k]
        row[position[e]] += 0.5 * scale * value[e] * work.means[hessian_term(m, a, a)]
        row[size - 1] += scale * work.means[n_terms + a]


cdef inline void close_group(
    Work* work, double* gradient, double* score, double* covariance
) noexcept nogil:
    cdef Py_ssize_t j, s, t, at, n = work.count
    cdef double mean
    cdef lanes squares = ZEROS
    cdef double* own
    cdef double* row
    for s in range(work.n_slots):
        own, at = work.by_node + s * n, work.parameter[s]
        work.slot_of[at], mean = 0, product(work.p, own, n)
        gradient[at] += work.weight * mean
        for j in range(n // LANES):
            (<lanes*>own)[j] = (<lanes*>own)[j] - mean
        if score:
            score[at] = mean
    if covariance:
        mean = covariance[work.size] = product(work.p, work.u, n)
        for j in range(n // LANES):
            (<lanes*>work.u)[j] = (<lanes*>work.u)[j] - mean
            squares = squares + (<lanes*>work.p)[j] * (<lanes*>work.u)[j] * (<lanes*>work.u)[j]
        covariance[work.size + 1] = across_lanes(squares)
        multiply(work.u, work.p, n)
        for s in range(work.n_slots):
            covariance[work.parameter[s]] = product(work.u, work.by_node + s * n, n)
    for s in range(work.n_slots if work.order == 2 else 0):
        own, row = work.by_node + s * n, work.half + work.parameter[s] * work.size
        for j in range(n // LANES):
            (<lanes*>work.u)[j] = work.weight * (<lanes*>work.p)[j] * (<lanes*>own)[j]
        for t in range(s):
            row[work.parameter[t]] += product(work.u, work.by_node + t * n, n)
        row[work.parameter[s]] += 0.5 * product(work.u, own, n)

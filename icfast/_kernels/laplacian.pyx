# icfast: vectorised
"""The information matrix of a step baseline, and Newton steps that keep the baseline rising.

Over the nodes it is a diagonal plus a graph Laplacian, with an edge for each finite interval; the
coefficients add a dense border. Vectors hold the nodes, of which node 0 is fixed, then the
coefficients. Systems are solved by conjugate gradients, in memory proportional to the edges.

A long edge acts on rough vectors like a tie from each end to the ground, and on smooth ones like
a chain of short edges. Each view is a tridiagonal matrix that overstates the other kind of vector,
so the sum of their inverses is a good preconditioner at any width of interval.
"""

import numpy as np

from libc.math cimport INFINITY, fabs

from icfast._kernels.gram cimport dot

cdef enum:
    MAX_ITERATIONS = 2000
    FREEING_ROUNDS = 30  # freeing jumps can cycle, so after these they are only held

# The quadratic model of log(width) is poor far from where it was made, so a step leaves every
# row at least this share of its width.
cdef double KEPT = 0.25


cdef class Laplacian:
    """Edges run from `first` to a later node `second`, and are grouped by `first`."""

    cdef const double[::1] ground, weight
    cdef const Py_ssize_t[::1] first, second
    cdef const unsigned char[::1] starts
    cdef const double[:, ::1] border, corner
    cdef Py_ssize_t m, p

    def __init__(self, ground, first, second, weight, starts, border, corner):
        self.ground, self.first, self.second, self.weight = ground, first, second, weight
        self.starts, self.border, self.corner = starts, border, corner
        self.m, self.p = len(ground), len(corner)

    def solve(self, const double[::1] target, double accuracy):
        """The nodes' own system, to a relative `accuracy`; None if it is not positive definite."""
        cdef Work work = Work(self.m, None)
        cdef double[::1] x = np.zeros(self.m)
        cdef bint solved
        with nogil:
            self.factor(work)
            solved = self.descend(work, &target[0], &x[0], accuracy * accuracy, False)
        return np.asarray(x) if solved else None

    def rising_step(
        self, const double[::1] gradient, const double[::1] jumps, bint first_is_free,
        const double[:, ::1] corner_inverse, double reduction,
    ):
        """The changes to the jumps and coefficients that maximise the quadratic model while no
        jump turns negative, and their product with the gradient; None if it is not concave.

        A coefficient whose row of `corner_inverse` is zero stays as it is. Each solve cuts
        the energy of the error by `reduction`.
        """
        cdef Py_ssize_t k, attempt = 0, m = self.m, size = self.m + self.p
        cdef Work work = Work(m, corner_inverse)
        cdef double[::1] x = np.zeros(size), step = np.zeros(size)
        cdef double[:, ::1] spare = np.zeros((2, m))
        cdef double* floor = &spare[0, 0]
        cdef bint solved = True, changed = True
        cdef double gain
        with nogil:
            for k in range(1, m):
                floor[k] = -INFINITY if self.starts[k] and first_is_free else -jumps[k]
            while solved and changed:
                self.factor(work)
                solved = self.descend(work, &gradient[0], &x[0], reduction, True)
                changed = self.retie(work, &x[0], &step[0], floor, attempt < FREEING_ROUNDS)
                changed |= self.keep_widths(work, &jumps[0], &step[0], floor, &spare[1, 0])
                self.accumulate(&step[0], &x[0])
                attempt += 1
            for k in range(m, size):
                step[k] = x[k]
            gain = dot(&gradient[0], &x[0], size)
        return (np.asarray(step), gain) if solved else None

    cdef void accumulate(self, const double* jumps, double* levels) noexcept nogil:
        cdef Py_ssize_t k
        cdef double level = 0.0
        for k in range(1, self.m):
            levels[k] = level = jumps[k] if self.starts[k] else level + jumps[k]

    cdef bint retie(
        self, Work work, const double* x, double* step, const double* floor, bint release
    ) noexcept nogil:
        """Hold at its floor each jump that passed it, and free those that pull away from theirs."""
        cdef Py_ssize_t k
        cdef double pull = 0.0
        cdef bint changed = False
        for k in reversed(range(1, self.m)):
            pull += work.residual[k]
            if not work.tied[k]:
                pull, step[k] = 0.0, x[k] if self.starts[k] else x[k] - x[k - 1]
                if step[k] < floor[k]:
                    step[k], work.tied[k], changed = floor[k], True, True
            elif release and pull > 0.0:
                work.tied[k], changed = False, True
            pull = 0.0 if self.starts[k] else pull
        return changed

    cdef bint keep_widths(
        self, Work work, const double* jumps, double* step, double* floor, double* margin
    ) noexcept nogil:
        """Raise the floors under every edge that would lose too much of its width."""
        cdef Py_ssize_t e, k
        cdef bint changed = False
        for k in range(1, self.m):
            margin[k] = step[k] + (1.0 - 0.9 * KEPT) * jumps[k]
        self.accumulate(margin, margin)
        for e in range(self.weight.shape[0]):
            if margin[self.second[e]] < margin[self.first[e]]:
                for k in range(self.first[e] + 1, self.second[e] + 1):
                    floor[k] = (KEPT - 1.0) * jumps[k]
                    if step[k] < floor[k]:
                        step[k], work.tied[k], changed = floor[k], True, True
        return changed

    cdef void multiply(self, const double* x, double* y, Py_ssize_t p) noexcept nogil:
        cdef Py_ssize_t j, k, e = 0, m = self.m, n_edges = self.weight.shape[0]
        cdef const Py_ssize_t* first = &self.first[0] if n_edges else NULL
        cdef const Py_ssize_t* second = &self.second[0] if n_edges else NULL
        cdef const double* weight = &self.weight[0] if n_edges else NULL
        cdef const double* column
        cdef double flow, total, level
        for k in range(m):
            y[k] = self.ground[k] * x[k]
        while e < n_edges:
            k, total = first[e], 0.0
            level = x[k]
            while e < n_edges and first[e] == k:
                flow = weight[e] * (x[second[e]] - level)
                y[second[e]] += flow
                total += flow
                e += 1
            y[k] -= total
        for j in range(p):
            column, level = &self.border[j, 0], x[m + j]
            y[m + j] = dot(column, x, m) + dot(&self.corner[j, 0], x + m, p)
            for k in range(m):
                y[k] += column[k] * level

    cdef void factor(self, Work work) noexcept nogil:
        """Both tridiagonal matrices, side by side, over the groups of nodes that are tied."""
        cdef Py_ssize_t e, k, a, b, view, count = 0, current = 0
        cdef double* ground = &work.per_pivot[0]
        cdef double* link = &work.share[0]  # from each group to the next
        cdef double* spread = &work.grouped[0]
        cdef double weight, running = 0.0
        for k in range(2 * self.m + 2):
            ground[k] = link[k] = spread[k] = 0.0
        for k in range(1, self.m):
            count += not work.tied[k]
            current = (0 if self.starts[k] else current) if work.tied[k] else count
            work.group[k] = current
            ground[2 * current + 1] = ground[2 * current] = ground[2 * current] + self.ground[k]
        work.n_groups = count + 1
        for k in range(2 * work.n_groups):
            ground[k] = fabs(ground[k])
        for e in range(self.weight.shape[0]):
            a, b, weight = work.group[self.first[e]], work.group[self.second[e]], self.weight[e]
            if a == 0:
                ground[2 * b] += weight
                ground[2 * b + 1] += weight
            elif b == a + 1:
                link[2 * a] += weight
                link[2 * a + 1] += weight
            elif b > a:
                ground[2 * a] += weight
                ground[2 * b] += weight
                spread[a] += weight * (b - a)
                spread[b] -= weight * (b - a)
        cdef double[2] carried = [0.0, 0.0]
        for k in range(1, work.n_groups):
            running += spread[k]
            link[2 * k + 1] += max(running, 0.0) if k < count else 0.0
            for view in range(2):
                # Carrying the pivot's excess over its link avoids every subtraction.
                weight = ground[2 * k + view] + carried[view]
                ground[2 * k + view] = 1.0 / max(weight + link[2 * k + view], 1e-150)
                link[2 * k + view] *= ground[2 * k + view]
                carried[view] = weight * link[2 * k + view]

    cdef bint descend(
        self, Work work, const double* target, double* x, double reduction, bint tighten
    ) noexcept nogil:
        """Improve x, moving tied nodes together, until the error's energy falls by `reduction`
        from that of the first call; with `tighten`, by more as that nears zero."""
        cdef Py_ssize_t k, _, size = self.m + work.p
        cdef double* residual = &work.residual[0]
        cdef double* direction = &work.direction[0]
        cdef double* image = &work.image[0]
        cdef double energy, previous = INFINITY, curvature, length
        self.multiply(x, image, work.p)
        for k in range(size):
            residual[k], direction[k] = target[k] - image[k], 0.0
        for _ in range(MAX_ITERATIONS):
            work.precondition(residual, image)
            energy = dot(residual, image, size)
            if work.goal < 0.0:
                work.goal = energy * (min(reduction, max(energy, 1e-10)) if tighten else reduction)
            if energy <= work.goal or energy < 1e-280:
                return True
            for k in range(size):
                direction[k] = image[k] + (energy / previous) * direction[k]
            self.multiply(direction, image, work.p)
            curvature = dot(direction, image, size)
            if not 0.0 < curvature < INFINITY:
                return False
            length, previous = energy / curvature, energy
            for k in range(size):
                x[k] += length * direction[k]
                residual[k] -= length * image[k]
        return tighten  # an unfinished step still ascends


cdef class Work:
    """The state of one solve, so that several can share a matrix."""

    cdef Py_ssize_t m, p, n_groups
    cdef double goal
    cdef unsigned char[::1] tied  # whether a node moves with the one before
    cdef Py_ssize_t[::1] group
    cdef double[::1] residual, direction, image, per_pivot, share, grouped
    cdef const double[:, ::1] corner_inverse

    def __init__(self, Py_ssize_t m, corner_inverse):
        self.m, self.p, self.goal = m, 0 if corner_inverse is None else len(corner_inverse), -1.0
        self.corner_inverse = corner_inverse
        self.tied, self.group = np.zeros(m, np.uint8), np.zeros(m, np.intp)
        cdef double[:, ::1] vectors = np.empty((3, m + self.p)), pairs = np.empty((3, 2 * m + 2))
        self.residual, self.direction, self.image = vectors[0], vectors[1], vectors[2]
        self.per_pivot, self.share, self.grouped = pairs[0], pairs[1], pairs[2]

    cdef void precondition(self, const double* residual, double* out) noexcept nogil:
        cdef Py_ssize_t k, m = self.m
        cdef double* y = &self.grouped[0]
        cdef const double* share = &self.share[0]
        cdef const double* per_pivot = &self.per_pivot[0]
        cdef const Py_ssize_t* group = &self.group[0]
        cdef double rough = 0.0, smooth = 0.0
        for k in range(self.n_groups):
            y[2 * k] = 0.0
        for k in range(1, m):
            y[2 * group[k]] += residual[k]
        for k in range(1, self.n_groups):
            rough = y[2 * k] + share[2 * k - 2] * rough
            smooth = y[2 * k] + share[2 * k - 1] * smooth
            y[2 * k], y[2 * k + 1] = rough * per_pivot[2 * k], smooth * per_pivot[2 * k + 1]
        y[0] = rough = smooth = 0.0
        for k in reversed(range(1, self.n_groups)):
            rough = y[2 * k] + share[2 * k] * rough
            smooth = y[2 * k + 1] + share[2 * k + 1] * smooth
            y[2 * k] = 0.5 * (rough + smooth)
        for k in range(m):
            out[k] = y[2 * group[k]]
        for k in range(self.p):
            out[m + k] = dot(&self.corner_inverse[k, 0], residual + m, self.p)

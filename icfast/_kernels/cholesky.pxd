# Solves small positive-definite systems, held row by row.

from libc.math cimport fabs, sqrt

from icfast._kernels.gram cimport dot


cdef inline bint cholesky(
    const double* A, Py_ssize_t size, double damping, double* L
) noexcept nogil:
    """Factor A with each diagonal entry raised by `damping` times its size (1 if that is 0).

    Only the lower triangle is read, and L may be A.
    """
    cdef Py_ssize_t j, k
    cdef double diagonal, pivot
    for j in range(size):
        for k in range(j):
            L[j * size + k] = (
                (A[j * size + k] - dot(L + j * size, L + k * size, k)) / L[k * size + k]
            )
        diagonal = A[j * size + j]
        diagonal += damping * (fabs(diagonal) if diagonal != 0.0 else 1.0)
        pivot = diagonal - dot(L + j * size, L + j * size, j)
        # A smaller pivot is rounding error: the matrix is singular.
        if not (diagonal > 0.0 and pivot > 1e-13 * diagonal):
            return False
        L[j * size + j] = sqrt(pivot)
    return True


cdef inline void solve(const double* L, Py_ssize_t size, double* x) noexcept nogil:
    """Overwrite x with the solution of L L' y = x."""
    cdef Py_ssize_t j, k
    cdef double solved
    for j in range(size):
        x[j] = (x[j] - dot(L + j * size, x, j)) / L[j * size + j]
    for j in reversed(range(size)):
        solved = x[j] = x[j] / L[j * size + j]
        for k in range(j):
            x[k] -= L[j * size + k] * solved


cdef inline void leave_out(double* L, Py_ssize_t size, Py_ssize_t r, double* work) noexcept nogil:
    """Update the factor for row and column r becoming the identity's; `work` is 2 * size long.

    Each later row's entry in column r is rotated into the columns after it.
    """
    cdef Py_ssize_t j, k
    cdef double spare, entry, length
    cdef double* cosine = work
    cdef double* sine = work + size
    for j in range(r + 1, size):
        spare, L[j * size + r] = L[j * size + r], 0.0
        for k in range(r + 1, j):
            entry = L[j * size + k]
            L[j * size + k] = cosine[k] * entry + sine[k] * spare
            spare = cosine[k] * spare - sine[k] * entry
        entry = L[j * size + j]
        length = sqrt(entry * entry + spare * spare)
        cosine[j], sine[j], L[j * size + j] = entry / length, spare / length, length
    for k in range(r + 1):
        L[r * size + k] = k == r

# icfast: vectorised
"""A log-likelihood's second-order expansion at a point, and the Newton step from it.

The factorisation is written out because a call into LAPACK costs more than a small fit's
arithmetic, and its threads would compete with ours.
"""

cimport numpy as cnp
from libc.float cimport DBL_EPSILON
from libc.math cimport fabs, isfinite

from icfast._kernels.arrays cimport doubles, new_matrix, new_vector
from icfast._kernels.cholesky cimport cholesky, solve
from icfast._kernels.gram cimport dot

cnp.import_array()


cdef class Quadratic:
    """`information` is minus the Hessian; `rounding` bounds the error of `value`."""

    cdef readonly double value, rounding
    cdef readonly cnp.ndarray gradient, information

    def __init__(self, double value, double rounding, gradient, information):
        self.value, self.rounding = value, rounding
        self.gradient, self.information = gradient, information

    @staticmethod
    def unpack(cnp.ndarray packed):
        """From sums, which add across blocks of rows, as a (q + 1, q + 2) array.

        Its first q rows hold the Hessian's lower triangle and may be absent. The last holds the
        gradient, the value, and the sum of the sizes of the value's terms.
        """
        cdef Py_ssize_t j, k, n_hessian = packed.shape[0] - 1, stride = packed.shape[1]
        cdef Py_ssize_t size = stride - 2
        cdef const double* sums = doubles(packed, (n_hessian + 1) * stride)
        cdef const double* totals = sums + n_hessian * stride
        cdef Quadratic self = Quadratic.__new__(Quadratic)
        self.value, self.rounding = totals[size], 4 * DBL_EPSILON * totals[size + 1]
        self.gradient, self.information = new_vector(size), new_matrix(n_hessian, n_hessian)
        cdef double* gradient = doubles(self.gradient, size)
        cdef double* information = doubles(self.information, 0)
        for j in range(size):
            gradient[j] = totals[j]
        for j in range(n_hessian):
            for k in range(j + 1):
                information[j * n_hessian + k] = -sums[j * stride + k]
                information[k * n_hessian + j] = -sums[j * stride + k]
        return self

    def is_finite(self):
        return isfinite(self.value) and all_finite(self.gradient) and all_finite(self.information)

    def newton_step(self):
        """The step, its product with the gradient, and whether it needed no damping."""
        cdef Py_ssize_t j, size = self.gradient.shape[0]
        cdef cnp.ndarray factor = new_matrix(size, size), step = new_vector(size)
        cdef const double* information = doubles(self.information, size * size)
        cdef const double* gradient = doubles(self.gradient, size)
        cdef double* L = doubles(factor, 0)
        cdef double* x = doubles(step, 0)
        cdef double damping = 0.0
        cdef bint factored = cholesky(information, size, 0.0, L)
        if not factored:
            damping = 1e-10
            while not cholesky(information, size, damping, L):
                damping *= 4.0 if damping > 1e-3 else 100.0
                if damping > 1e200:
                    return step, 0.0, False
            # Just enough damping leaves the matrix nearly singular and the step far too long.
            cholesky(information, size, 2.0 * damping, L)
        for j in range(size):
            x[j] = gradient[j]
        solve(L, size, x)
        return step, dot(x, gradient, size), factored

    def covariance(self):
        """The inverse of the information, or None if that is not positive definite."""
        cdef Py_ssize_t j, k, size = self.gradient.shape[0]
        cdef cnp.ndarray factor = new_matrix(size, size), inverse = new_matrix(size, size)
        cdef double* L = doubles(factor, 0)
        cdef double* out = doubles(inverse, 0)
        if not cholesky(doubles(self.information, size * size), size, 0.0, L):
            return None
        for j in range(size):
            out[j * size + j] = 1.0
            solve(L, size, out + j * size)
            for k in range(j):
                out[k * size + j] = out[j * size + k]
        return inverse


def relative_size(cnp.ndarray step, cnp.ndarray params):
    """The largest of |step| / (1 + |params|)."""
    cdef Py_ssize_t j, size = step.shape[0]
    cdef const double* change = doubles(step, size)
    cdef const double* at = doubles(params, size)
    cdef double largest = 0.0
    for j in range(size):
        largest = max(largest, fabs(change[j]) / (1.0 + fabs(at[j])))
    return largest


cdef bint all_finite(cnp.ndarray array) except -1:
    cdef const double* values = doubles(array, 0)
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(array)):
        if not isfinite(values[i]):
            return False
    return True

# cython: boundscheck=False
"""An outside extension that calls icfast without the GIL."""

from icfast.cython_api cimport WEIBULL, draw, log_prob_grad


def score(const double[:] lower, const double[:] upper, double shape, double scale):
    """A cohort's log-likelihood, and its derivatives by shape and scale."""
    cdef double[2] params = [shape, scale]
    cdef double[2] grad
    cdef double total = 0, by_shape = 0, by_scale = 0
    cdef Py_ssize_t i
    if len(lower) != len(upper):
        raise ValueError("lower and upper differ in length")
    with nogil:
        for i in range(lower.shape[0]):
            total += log_prob_grad(WEIBULL, lower[i], upper[i], params, grad)
            by_shape += grad[0]
            by_scale += grad[1]
    return total, by_shape, by_scale


def impute(double lower, double upper, double shape, double scale, rng):
    """One event time inside (lower, upper], from a NumPy generator."""
    cdef double[2] params = [shape, scale]
    return draw(WEIBULL, lower, upper, params, rng.random())

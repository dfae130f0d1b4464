"""The loop of `newton.maximize`, typed because small fits spend much of their time here.

Each step is shortened until it gains a part of what it promised: Armijo's condition (Nocedal and
Wright 2006, Numerical Optimization, section 3.1).
"""

cimport numpy as cnp
from libc.math cimport INFINITY

from icfast._kernels.base.arrays cimport doubles, new_vector

from icfast._kernels.base.quadratic import relative_size

cnp.import_array()

cdef double NOISE_CEILING = 1e-5  # steps that stop shrinking below this are rounding error
cdef double LONGEST_STEP = 20.0
cdef double SINGULAR = 1e7  # a parameter's size, from which damping may be due to rounding alone
cdef double UNMOVED = 1e-9
cdef int STUCK_STEPS = 6  # that promise a gain and give none, after which derivatives are noise


def iterate(evaluate, params, point, max_iter, double tolerance, max_flat, bint is_near):
    """The fields of an `Optimum`, from `point`, the finite expansion at `params`."""
    cdef double value, rounding, floor, gain, rise, size, last_size = INFINITY
    cdef bint undamped, flat, settled, is_stuck
    cdef bint step_suffices = is_near or tolerance > NOISE_CEILING
    cdef Py_ssize_t n_iter = 0, n_flat = 0, n_short = 0, n_stuck = 0
    while n_iter < max_iter:
        n_iter += 1
        value, rounding = point.value, point.rounding
        step, gain, undamped = point.newton_step()
        size = relative_size(step, params)
        flat = gain <= rounding
        settled = size < tolerance or last_size / 2 < size < NOISE_CEILING
        if (settled and flat) or (size < tolerance and undamped and step_suffices):
            return stepped(params, step), value + gain / 2, point, n_iter, undamped
        n_flat = n_flat + 1 if flat else 0
        if n_flat > max_flat or size == INFINITY:
            break
        if size > LONGEST_STEP:
            step, gain = step * (LONGEST_STEP / size), gain * (LONGEST_STEP / size)
        # Values cannot judge a tiny step that promises less than their rounding error.
        floor = -INFINITY if flat and undamped and size < NOISE_CEILING else value - 2 * rounding
        found = backtrack(evaluate, params, floor, step, gain)
        if found is None:
            break
        rise = <double>found[1].value - value
        is_stuck = rise <= rounding < gain / 4 or (
            not undamped and size < 0.01 and abs(params).max() > SINGULAR
        )
        n_stuck = n_stuck + 1 if is_stuck else 0
        # After a step that hardly moved, the next search would only repeat this one.
        if n_stuck > STUCK_STEPS or (
            is_stuck and rise <= rounding and relative_size(found[0] - params, params) < UNMOVED
        ):
            break
        # A quadratic gains half of `gain`. Gaining more, time and again, marks an exponential
        # wall, along which Newton's steps are too short.
        n_short = n_short + 1 if rise > 0.6 * gain and not flat else 0
        params, point = extend(evaluate, found[0], found[1], step) if n_short > 2 else found
        last_size = size
    return params, point.value, point, n_iter, False


cdef tuple backtrack(evaluate, params, double floor, step, double gain):
    """Shorten the step until the value rises enough above `floor`; None if it never does."""
    cdef double shortfall, shrink
    for _ in range(60):
        moved = stepped(params, step)
        trial = evaluate(moved)
        shortfall = floor + 1e-4 * gain - lowest(trial)
        if shortfall <= 0 and trial.is_finite():
            return moved, trial
        shrink = 0.5 if shortfall < 10 * gain else 0.2
        step, gain = step * shrink, gain * shrink
    return None


cdef tuple extend(evaluate, params, point, step):
    """Go on in doubling steps while the value rises."""
    for _ in range(10):
        moved = stepped(params, step)
        trial = evaluate(moved)
        if not (lowest(trial) > <double>point.value and trial.is_finite()):
            break
        params, point, step = moved, trial, 2 * step
    return params, point


cdef inline double lowest(point):
    """A value counts at its lowest, as far out under truncation it is mostly rounding."""
    return <double>point.value - <double>point.rounding


cdef cnp.ndarray stepped(cnp.ndarray params, cnp.ndarray step):
    """params + step, at a third of NumPy's overhead."""
    cdef Py_ssize_t j, size = params.shape[0]
    cdef cnp.ndarray moved = new_vector(size)
    cdef const double* at = doubles(params, size)
    cdef const double* change = doubles(step, size)
    cdef double* out = doubles(moved, size)
    for j in range(size):
        out[j] = at[j] + change[j]
    return moved

"""A prepared likelihood inside a PyMC model."""

from __future__ import annotations

from typing import Any

import numpy as np

from icfast._extras import require
from icfast.fitting.prepared import Likelihood

require("pymc", "pymc")

import pytensor.tensor as pt  # noqa: E402
from pytensor.gradient import DisconnectedType  # noqa: E402
from pytensor.graph import Apply, Op  # noqa: E402


def log_likelihood(likelihood: Likelihood, params: Any) -> Any:
    """The log-likelihood as a scalar tensor with derivatives, for `pymc.Potential`.

    Parameters
    ----------
    likelihood : icfast.Likelihood
    params : tensor, or list of scalar and vector tensors
        In the order of `likelihood.param_names`.

    Examples
    --------
    >>> import icfast
    >>> import pymc as pm
    >>> likelihood = icfast.Likelihood([0, 1, 2], [2, 3, None], family="exponential")
    >>> with pm.Model():
    ...     intercept = pm.Normal("intercept", 0, 2)
    ...     events = pm.Potential("events", log_likelihood(likelihood, [intercept]))
    """
    parts = params if isinstance(params, list | tuple) else [params]
    vector = pt.concatenate([pt.atleast_1d(part).astype("float64") for part in parts])
    return _ValueAndGradient(likelihood).make_node(vector).outputs[0]


class _ValueAndGradient(Op):
    """One node gives both, so a sampler's step makes one pass over the rows."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [pt.dscalar(), pt.dvector()])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        value, gradient = self.likelihood.value_and_gradient(inputs[0])
        output_storage[0][0], output_storage[1][0] = np.array(value), gradient

    def pullback(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Any]:
        by_value, by_gradient = output_grads
        total = pt.zeros_like(inputs[0])
        if not isinstance(by_value.type, DisconnectedType):
            total += by_value * outputs[1]
        if not isinstance(by_gradient.type, DisconnectedType):
            total += _Hessian(self.likelihood)(inputs[0]) @ by_gradient
        return [total]

    L_op = pullback  # its name before PyTensor 3


class _Hessian(Op):
    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, inputs, [pt.dmatrix()])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        output_storage[0][0] = self.likelihood.hessian(inputs[0])

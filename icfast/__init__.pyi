from . import reference as reference
from ._kernels import simd as simd
from .distributions.base import Distribution as Distribution
from .distributions.flexible import PiecewiseExponential as PiecewiseExponential
from .distributions.flexible import Spline as Spline
from .distributions.gamma import Gamma as Gamma
from .distributions.gamma import GenGamma as GenGamma
from .distributions.gompertz import Gompertz as Gompertz
from .distributions.location_scale import Exponential as Exponential
from .distributions.location_scale import ExtremeValue as ExtremeValue
from .distributions.location_scale import Logistic as Logistic
from .distributions.location_scale import LogLogistic as LogLogistic
from .distributions.location_scale import LogNormal as LogNormal
from .distributions.location_scale import Normal as Normal
from .distributions.location_scale import Weibull as Weibull
from .fitting.api import fit as fit
from .fitting.compare import compare as compare
from .fitting.newton import ConvergenceError as ConvergenceError
from .fitting.posterior import Posterior as Posterior
from .fitting.results import Fit as Fit
from .fitting.saving.files import load as load
from .simulation.cohorts import simulate as simulate
from .simulation.schedule import Schedule as Schedule

__version__: str

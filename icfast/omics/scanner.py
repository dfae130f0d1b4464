"""The testing side of a scan: blocks of features in, columns of the table out."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from icfast._blas import single_threaded_blas
from icfast._kernels.threads import map_blocks, thread_count
from icfast._typing import Floats, Indices, Mask
from icfast.inference.between_within import fit_frailty
from icfast.inference.bias import FAILURES
from icfast.inference.corrected import has_random_centres, source
from icfast.inference.levels import as_ratio
from icfast.inference.residuals import residuals
from icfast.inputs.aliasing import is_aliased
from icfast.inputs.cohort import Cohort
from icfast.models.centres import Centres, count_events, many_centres
from icfast.models.estimate import NotConverged
from icfast.models.expansion import Expansion
from icfast.models.fitted import Fitted
from icfast.omics.blocks import Block, dense_block
from icfast.omics.fast import ExpansionTest
from icfast.omics.general import LikelihoodTest
from icfast.omics.missing import Filler
from icfast.omics.null_model import (
    NO_INFORMATION,
    OK,
    REFIT_FAILED,
    SEPARATED,
    STATUSES,
    NullModel,
    Tests,
)
from icfast.omics.row_slopes import slopes_under_frailty
from icfast.omics.sources import Part
from icfast.omics.steps import poisson_step
from icfast.omics.tails import SMALLEST_Z
from icfast.optimize.newton import ConvergenceError

HIT_Q_VALUE = 0.05
LEAST_Z = 1e-6  # below which a p-value has too few digits to give a standard error
LEAST_SE = 0.5  # of a refit's own, for that which gives its p-value
MOST_NULL_Z = 0.01  # of the covariates' own score, which is 0 but for rounding
PROBED_Z = 4.0  # an effect beyond the jackknife's noise, over which a fit is still nearly linear
PROBED_ROWS, MOST_PROBES = 2_000, 4  # a small cohort takes several features of noise, to average
SLIGHT_BIAS = 0.05  # centres' parameters for each event, which is about the proportional bias
REFITS = ("hits", "all", "none")


class Scanner:
    """The null model, ready for features. It holds none, and can be pickled.

    Row i of the fit is sample `samples[i]` of the `n_samples` in every block. `conditions` are
    features to adjust for, with a value or NaN for each of those rows.
    """

    @single_threaded_blas()  # its threads would spin on for the first blocks
    def __init__(
        self,
        null_fit: Fitted,
        samples: Indices,
        n_samples: int,
        n_threads: int | None = None,
        conditions: Floats | None = None,
    ) -> None:
        null = NullModel(null_fit, n_threads)
        if conditions is not None and conditions.size:
            null = _conditioned(null, conditions[null.rows])
        self.null, self.samples, self.n_samples = null, samples[null.rows], n_samples
        self.tester = tester_of(null, self.samples, n_samples)
        self.risk_sign = -1 if null_fit.model == "aft" else 1  # of a coefficient that hastens
        self.stretch, centres = 1.0, many_centres(null.spec, null.cohort)
        self.has_centres = centres is not None
        if centres and centres.n_params > SLIGHT_BIAS * count_events(null.cohort):
            self.stretch = self._stretch(centres)

    @np.errstate(all="ignore")
    def probe(self) -> tuple[Floats, Tests]:
        """An arbitrary variant, by row, and its test, which differs between any two null models."""
        calls = np.zeros((self.n_samples, 1), np.int8)
        calls[self.samples, 0] = np.random.default_rng(0).integers(0, 3, len(self.samples))
        return calls[self.samples, 0].astype(np.float64), self.tester(dense_block(calls))

    @np.errstate(all="ignore")
    def _stretch(self, centres: Centres) -> float:
        """What carries a Newton step over to the estimate that is corrected for many centres.

        Matched sets inflate the step severalfold. A true effect moves a feature along the rows'
        slopes, so the two are compared along those.
        """
        null, n_threads = self.null, thread_count(self.null.n_threads)
        order = _own_order(null.cohort, centres)
        shape = min(-(-PROBED_ROWS // len(order)), MOST_PROBES), len(order)
        noise = np.random.default_rng(0).standard_normal(shape)[:, np.argsort(order)]
        try:
            fit, at = null.full_fit(noise[0], n_threads)
            if isinstance(self.tester, LikelihoodTest) and not fit.correction:
                return 1.0
            way = self._true_slopes(fit, centres)
        except (ConvergenceError, ValueError):
            return 1.0
        way = way * PROBED_Z / np.sqrt(null.weights @ way**2)
        values, ratios = np.zeros((self.n_samples, 2), order="F"), []
        for feature in noise:
            values[self.samples] = np.c_[feature - way, feature + way]
            with suppress(ConvergenceError, ValueError):
                ends = [null.full_fit(x, n_threads)[0].coef[at] for x in values[self.samples].T]
                tests = self.tester(dense_block(values))
                ratios += [*np.diff(ends) / np.diff(tests.score / tests.information)]
        return float(np.mean([ratio for ratio in ratios if 0 < ratio < np.inf] or 1.0))

    def _true_slopes(self, fit: Fitted, centres: Centres) -> Floats:
        """Strata are random here even under the jackknife, as their own shapes fit part of these.
        The martingale residuals are a last resort: under cure they are far from them."""
        if has_random_centres(fit) or not centres.levels:
            with suppress(*FAILURES):
                pooled = fit_frailty(fit.spec, fit.cohort, centres, fit.n_threads)
                return slopes_under_frailty(pooled)
        if isinstance(self.tester, ExpansionTest):
            return self.tester.score_test.slope
        return residuals(source(fit), "martingale", None)

    @np.errstate(all="ignore")  # a feature that cannot be tested gets a status
    def test(self, block: Block, factors: Any = 1.0) -> Part:
        return self.as_part(self.tester(block, factors))

    def as_part(self, tests: Tests) -> Part:
        status, n_missing, score, information, variance, log_p, jump = tests
        spread, information = np.sqrt(variance), information / self.stretch
        # The stretch is measured on the step itself.
        coef = poisson_step(score / information, score / spread, jump * (self.stretch == 1))
        return {
            **{"coef": coef, "se": spread / information, "z": score / spread},
            **{"p_value": np.exp(log_p), "neg_log10_p": abs(log_p) / np.log(10)},
            **{"status": np.array(STATUSES, object)[status], "n_missing": n_missing},
            **{"score": score, "score_variance": variance},
        }

    @single_threaded_blas()
    def refit(self, block: Block, n_threads: int | None, advance: Callable[[], None]) -> Floats:
        """(features, 2): as `NullModel.refit` gives them."""
        m = block.shape[1]

        def work(k: int, _: int) -> Any:
            feature = block.columns(np.array([k]))[self.samples, 0]
            fitted = self.refit_one(feature, max(thread_count(n_threads) // m, 1))
            advance()
            return fitted

        return np.array(map_blocks(work, m, 1, n_threads))

    def refit_one(self, feature: Floats, n_threads: int) -> tuple[float, float]:
        return self.null.refit(feature, self.filled, n_threads)

    def filled(self, feature: Floats) -> Floats:
        return self.tester.filler(feature) if np.isnan(feature).any() else feature

    def finish(self, results: Part, chosen: Indices, refits: Floats) -> tuple[Part, Part]:
        """With the refits of the rows `chosen`: the estimates and tests, and their direction."""
        coef, se, status = (results[name].copy() for name in ("coef", "se", "status"))
        refitted, found = np.zeros(len(coef), bool), np.isfinite(refits[:, 0])
        # A coefficient that is all but 0 may differ in sign from the score that is tested.
        found &= ~(refits[:, 0] * results["z"][chosen] < 0)
        if self.has_centres:
            found &= ~_would_outweigh(refits, matched_z(results["neg_log10_p"][chosen]))
        refitted[chosen] = found
        coef[refitted], se[refitted] = refits[found].T
        for code, is_so in (SEPARATED, np.isinf), (REFIT_FAILED, np.isnan):
            status[chosen[is_so(refits[:, 0]) & (status[chosen] == STATUSES[OK])]] = STATUSES[code]
        effects, ratio = self.effects(results | {"coef": coef, "se": se}), self.null.spec.ratio_name
        tests = {
            **{"coef": coef, "se": effects.pop("se"), ratio: as_ratio(coef, ratio)},
            **{name: results[name] for name in ("z", "p_value", "neg_log10_p", "q_value")},
            **{"refitted": refitted, "status": status, "n_missing": results["n_missing"]},
        }
        return tests, effects | {name: results[name] for name in ("score", "score_variance")}

    def effects(self, results: Part) -> Part:
        """The columns `se`, `direction` and `risk_coef` of the table."""
        coef, risk = results["coef"], self.risk_sign * results["z"]
        # A meta-analysis sees only coef / se, which must therefore give the corrected p-value.
        z = matched_z(results["neg_log10_p"])
        is_known = np.maximum(z, abs(risk)) > LEAST_Z  # a correction can take a p-value to 1
        se = np.divide(abs(coef), z.clip(LEAST_Z), out=results["se"].copy(), where=is_known)
        direction = np.array(["none", "earlier", "later"], object)[(risk > 0) + 2 * (risk < 0)]
        return {"se": se, "direction": direction, "risk_coef": self.risk_sign * coef}


def tester_of(null: NullModel, samples: Indices, n_samples: int) -> ExpansionTest | LikelihoodTest:
    likelihood = null.spec.likelihood(null.cohort, null.n_threads, null.estimate)
    expansion = likelihood.expansion(null.spec, null.estimate)
    if expansion is None or not _is_at_maximum(expansion, null):
        return LikelihoodTest(null, samples, n_samples)
    return ExpansionTest(null, expansion, samples, n_samples)


def _own_order(rows: Cohort, centres: Centres) -> Indices:
    """Of the rows, by centre. It follows their data, not their given order or centres' labels."""
    X = rows.X[:, ~np.isin(np.arange(rows.X.shape[1]), centres.levels)]
    entry = rows.lower if rows.entry is None else rows.entry
    data = np.c_[rows.lower, rows.upper, X.sum(axis=1), X, entry, rows.row_weights()]
    rank = np.unique(data, axis=0, return_inverse=True)[1].ravel()
    # Whole numbers add up exactly, so centres tie only if they could be exchanged.
    hashes = np.random.default_rng(0).integers(2**32, size=len(rank))[rank]
    return np.lexsort((rank, centres.codes, np.bincount(centres.codes, hashes)[centres.codes]))


def _is_at_maximum(expansion: Expansion, null: NullModel) -> bool:
    """The full likelihood is not at the estimate from a partial one. A feature would then take
    over the score of any covariate that it is correlated with."""
    p, residuals = null.spec.n_coef, null.weights * expansion.scores[0]
    (centre, per_scale), X = null.spec.scaling[:, :p], null.cohort.X
    score = (np.einsum("i,ij->j", residuals, X) - centre * residuals.sum()) * per_scale
    return bool(score @ expansion.cov[:p, :p] @ score < MOST_NULL_Z**2 * null.weights.mean())


def _conditioned(null: NullModel, features: Floats) -> NullModel:
    """Features that add nothing, as variants in complete linkage do, are passed over."""
    filled = np.column_stack([*map(Filler(null), features.T)])
    X, added = null.spec.scanned_covariates(null.cohort)[1], filled
    if (episodes := null.cohort.episodes) is not None:
        X, added = episodes.X, filled[episodes.subject]
    if not (filled := filled[:, ~is_aliased(np.c_[X, added])[X.shape[1] :]]).size:
        return null
    try:
        return null.with_features(filled, null.n_threads)
    except NotConverged as error:
        raise ValueError(
            "null_fit cannot be fitted with the features in condition. Name fewer, or add them to "
            "icfast.fit, which says why."
        ) from error


def _would_outweigh(refits: Floats, z: Floats) -> Mask:
    """An estimate that is corrected for centres is not 0 just where the score is. It can be so near
    0 that the `se` which gives the p-value would take over a meta-analysis."""
    with np.errstate(invalid="ignore"):  # a refit may be infinite
        return (z < SMALLEST_Z) & (abs(refits[:, 0]) < LEAST_SE * refits[:, 1] * z)


def matched_z(neg_log10_p: Floats) -> Floats:
    """The size of a normal statistic with this two-sided p-value."""
    from scipy.special import ndtri_exp

    return -ndtri_exp(-np.log(10) * neg_log10_p - np.log(2))


def is_refitted(results: Part, refit: str) -> Mask:
    is_ok = results["status"] == STATUSES[OK]
    if refit == "all":
        return is_ok | (results["status"] == STATUSES[NO_INFORMATION])
    return is_ok & (results["q_value"] <= HIT_Q_VALUE) & (refit == "hits")


def q_values(p_value: Floats) -> Floats:
    """Benjamini and Hochberg's, over the p-values that are not NaN."""
    n_tested, q_value = np.count_nonzero(p_value == p_value), p_value.copy()
    falling = np.argsort(p_value)[:n_tested][::-1]
    rates = p_value[falling] * n_tested / np.arange(n_tested, 0, -1)
    q_value[falling] = np.minimum.accumulate(rates)
    return q_value

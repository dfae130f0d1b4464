"""Covariates that change, against likelihoods written out by hand and against special cases."""

import math

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import icfast
from bench.cohorts import episode_cohort
from icfast.inference.episode_variance import dispersion
from tests.episode_cohorts import COEF, fit_long, long_cohort

FAMILIES = ["exponential", "weibull", "gompertz", "piecewise", "spline", "cox"]
PATH = {"id": "id", "episodes": ("start", "stop")}


def by_hand(data, params):
    """Each subject's Weibull log-likelihood, in mpmath."""
    *coef, intercept, log_shape = params
    shape, terms = mpmath.exp(log_shape), []
    for _, own in data.groupby("id"):
        rows, first = list(own.itertuples()), own.iloc[0]
        rates = [mpmath.exp(intercept + coef[0] * r.marker + coef[1] * r.arm) for r in rows]

        def hazard(t, rows=rows, rates=rates):
            return sum(
                rate * (mpmath.mpf(min(t, r.stop)) ** shape - mpmath.mpf(r.start) ** shape)
                for r, rate in zip(rows, rates, strict=True)
                if r.start < t
            )

        def log_probability(lower, upper):
            return -hazard(lower) + mpmath.log(-mpmath.expm1(hazard(lower) - hazard(upper)))

        entry, cutoff = first.get("entry", 0.0), first.get("cutoff", np.inf)
        if first.lower == first.upper:
            t = first.lower
            rate = next(x for r, x in zip(rows, rates, strict=True) if t <= r.stop)
            term = mpmath.log(rate * shape * mpmath.mpf(t) ** (shape - 1)) - hazard(t)
        else:
            term = log_probability(max(first.lower, entry), min(first.upper, cutoff))
        terms.append(term - log_probability(entry, cutoff))
    return terms


@pytest.mark.parametrize(
    "bounds, window",
    [
        ((0, 0.5), {}),
        ((0, 3.5), {}),
        ((0.5, 2.5), {"entry": 0.7}),
        ((1, 2), {}),
        ((2, 2), {}),
        ((2.5, 2.5), {"entry": 1.5, "cutoff": 3.5}),
        ((2.5, np.inf), {}),
        ((1.5, np.inf), {"cutoff": 7.0}),
        ((2 - 1e-12, 2 + 2e-12), {}),
        ((2 - 1e-4, 2 + 1e-4), {}),
        ((2 - 2e-3, 2 + 1e-3), {}),
        ((2.9, 4000), {}),
        ((300, 301), {}),
    ],
)
@pytest.mark.parametrize("intercept", [-40.0, -1.0, 3.0])
def test_value_and_derivatives_against_mpmath(bounds, window, intercept):
    data = pd.DataFrame({"start": [0, 1, 2, 3], "stop": [1, 2, 3, np.inf]})
    data = data.assign(id=0, marker=[0.3, -1, 2, 0.5], arm=[0, 0, 1, 1], **window)
    data = data.assign(lower=float(bounds[0]), upper=float(bounds[1]))
    likelihood = icfast.Likelihood(
        "lower", "upper", "marker + arm", data=data, model="ph", **PATH, **{k: k for k in window}
    )
    params = np.array([0.4, -0.3, intercept, 0.2])
    with mpmath.workdps(60):

        def along(direction):
            at = [mpmath.mpf(x) for x in params]
            step, values = mpmath.mpf(10) ** -15, []
            for k in (-1, 0, 1):
                values += by_hand(
                    data, [x + k * step * d for x, d in zip(at, direction, strict=True)]
                )
            first, second = np.diff(values) / step
            return float(values[1]), float((first + second) / 2), float((second - first) / step)

        for direction in ([1, 2, -1, 3], [0, -2, 1, 1]):
            value, slope, curve = along(direction)
            assert_allclose(likelihood(params), value, rtol=1e-11, atol=1e-11)
            assert_allclose(likelihood.pointwise(params), value, rtol=1e-11, atol=1e-11)
            for gradient in (likelihood.gradient(params), likelihood.scores(params)[0]):
                assert_allclose(gradient @ direction, slope, rtol=1e-9, atol=1e-9)
            ours = direction @ likelihood.hessian(params) @ direction
            assert_allclose(ours, curve, rtol=1e-8, atol=1e-8)


def with_options(data, seed=0):
    rng, n = np.random.default_rng(seed), len(data) // 4
    by_subject = {
        "site": rng.integers(2, size=n),
        "home": rng.integers(30, size=n),
        "count": rng.integers(3, size=n),
        "weight": rng.uniform(1, 5, n),
        "shift": rng.random(n),
        "entry": rng.random(n) * rng.integers(2, size=n) * np.minimum(data.lower[::4], 2),
        "level": rng.choice(list("abcdefghijk"), n),
    }
    return data.assign(**{name: np.repeat(np.asarray(x), 4) for name, x in by_subject.items()})


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strata": "site", "counts": "count", "offset": "shift"},
        {"entry": "entry", "sampling_weights": "weight", "cluster": "home"},
    ],
)
def test_covariates_that_never_change_give_the_plain_fit(family, options):
    data = with_options(long_cohort(400, 1, exact=0.2))
    data["marker"] = data.groupby("id").marker.transform("first")
    keywords = {"family": family, "model": "ph", **options}
    plain = icfast.fit("lower", "upper", "marker + level", data=data[::4], **keywords)
    ours = fit_long(data.sample(frac=1, random_state=0), "marker + level", **keywords)
    assert (ours.n_obs, ours.kind_counts) == (plain.n_obs, plain.kind_counts)
    assert_allclose(ours.loglik, plain.loglik, rtol=1e-10)
    assert_allclose(ours.params, plain.params, atol=2e-6)
    assert_allclose(ours.se, plain.se, rtol=1e-4)


@pytest.mark.parametrize("family", ["weibull", "cox"])
@pytest.mark.parametrize("centres", [{"formula": "arm + C(centre)"}, {"strata": "centre"}])
def test_many_small_centres_are_corrected_as_in_the_plain_fit(family, centres):
    data = long_cohort(600, 1).assign(centre=lambda d: d.id % 24)
    ours = fit_long(data, **{"formula": "arm", "family": family} | centres)
    plain = fit_long(data[::4], **{"formula": "arm", "family": family, "episodes": None} | centres)
    assert ours.correction == plain.correction != ""
    assert_allclose([ours.coef[0], ours.se[0]], [plain.coef[0], plain.se[0]], rtol=2e-3)


def test_exact_times_agree_with_r():
    """flexsurv 2.3.2's weibullPH and survival's coxph, on the same rows as (start, stop, event)."""
    data = long_cohort(400, 3, exact=1.0)
    weibull, cox = fit_long(data), fit_long(data, family="cox")
    assert_allclose(weibull.loglik, -516.2381337, atol=1e-7)
    assert_allclose(weibull.coef, [0.5597844678, -0.4721113987], rtol=1e-6)
    assert_allclose(weibull.se, [0.06964738233, 0.13866635326], rtol=1e-6)
    # An exact time is a point mass here, which differs from the partial likelihood by about 1 / n.
    assert_allclose(cox.coef, [0.5577507901, -0.4727275166], rtol=0.003)
    assert_allclose(cox.se, [0.0698168055, 0.1389158025], rtol=0.001)


def test_cox_reaches_the_maximum_over_jumps_at_every_bound():
    data = long_cohort(60, 4, exact=0.1)
    lower, upper = data.lower.to_numpy()[::4, None], data.upper.to_numpy()[::4, None]
    times = np.setdiff1d(np.r_[lower, upper], [0, np.inf])
    holding = (data.stop.to_numpy().reshape(-1, 4, 1) < times).sum(axis=1)
    X = data[["marker", "arm"]].to_numpy().reshape(-1, 4, 2)[np.arange(60)[:, None], holding]
    within = ((times > lower) | (times == upper)) & (times <= upper) & (upper < np.inf)
    before, seen = (times <= lower) & ~within, upper[:, 0] < np.inf

    def loss(params):
        risk = np.exp(X @ params[:2])
        inside = np.where(seen, (risk * within) @ params[2:], 50.0)
        slope = risk * (before - within / np.expm1(np.minimum(inside, 700))[:, None])
        value = ((risk * before) @ params[2:] - np.log(-np.expm1(-inside))).sum()
        return value, np.r_[np.einsum("ik,k,ikj->j", slope, params[2:], X), slope.sum(axis=0)]

    start, bounds = np.r_[0, 0, np.full(len(times), 0.01)], [(1e-12, 30)] * len(times)
    options = {"ftol": 1e-15, "gtol": 1e-9, "maxiter": 5000}
    best = minimize(loss, start, jac=True, bounds=[(-5, 5)] * 2 + bounds, options=options)
    fit = fit_long(data, family="cox")
    assert_allclose(fit.loglik, -best.fun, atol=1e-6)
    assert_allclose(fit.coef, best.x[:2], atol=1e-4)


def test_coxs_errors_allow_for_jumps_that_move():
    fits = [fit_long(long_cohort(100, seed), family="cox") for seed in range(8)]
    ratios = [f.variance.cov.diagonal() / f.estimate.cov.diagonal() for f in fits]
    assert np.min(ratios) > 1 - 1e-9 and 1.1 < np.mean(ratios, axis=0)[0] < 2.5
    shuffled = fit_long(long_cohort(100).sample(frac=1, random_state=0), family="cox")
    assert shuffled.se == pytest.approx(fits[0].se, rel=1e-5)
    assert "jackknife" in shuffled.variance.method
    inner = fit_long(long_cohort(100), "arm", family="cox")
    expected = 2 * (fits[0].loglik - inner.loglik) / ratios[0][0]
    assert icfast.compare(inner, fits[0]).statistic[1] == pytest.approx(expected)


def test_cox_is_unbiased_when_covariates_change_between_scheduled_visits():
    """With jumps at the five visits alone, these coefficients would be near 0.35 and -0.35."""
    data = episode_cohort(4000, scheduled=True)
    episodes = data.pop("start"), data.pop("stop")
    fit = icfast.fit(**data, episodes=episodes, family="cox")
    assert_allclose(fit.coef, [0.5, 0, -0.5], atol=0.06)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_fitted_distributions_give_the_likelihood(family):
    data = with_options(long_cohort(300, 5, exact=0.2))
    data["shift"] += data.start / 5
    fit = fit_long(data, family=family, strata="site", offset="shift")
    logp = fit.distribution(data, **PATH).log_prob(data.lower[::4], data.upper[::4])
    assert_allclose(logp, fit.subject_likelihood().pointwise(fit.estimate.theta), atol=1e-6)
    assert_allclose(logp.sum(), fit.loglik)


@pytest.mark.parametrize("family", ["weibull", "spline", "cox"])
def test_a_large_fit_is_right_and_the_same_at_any_thread_count(family):
    data = long_cohort(12_000, 6)
    one, two = (fit_long(data, family=family, n_threads=n) for n in (1, 3))
    assert_array_equal(one.cov, two.cov)
    assert (abs(one.coef - COEF) < 3 * one.se).all()
    assert_allclose(one.subject_likelihood().scores(one.estimate.theta).sum(axis=0), 0, atol=1e-4)


def test_terms_by_subject_add_up_to_the_derivatives_by_the_intercepts():
    data = long_cohort(100, 2)
    data.loc[:3, ["lower", "upper"]] = data.stop[0] * (1 - 1e-6), data.stop[0] * (1 + 1e-6)
    fit = fit_long(data, cutoff=30)
    likelihood, theta = fit.subject_likelihood(), fit.estimate.theta + 0.1
    point = likelihood(theta)
    expected = [point.value, *point.gradient[2:], *-point.information[[2, 3, 3], [2, 2, 3]]]
    assert_allclose(likelihood.terms(theta, 2).sum(axis=1), expected)


def test_a_falling_hazard_is_no_maximum():
    """With few events, a negative Weibull shape would make later episodes likelier than certain."""
    fit = fit_long(long_cohort(150))
    censored = fit.spec.likelihood(fit.cohort.take(np.flatnonzero(fit.cohort.upper == np.inf)))
    concave = censored.under(fit.spec.baseline.concave_form(np.zeros(2)).kernel, ())
    assert concave(np.array([0, 0, -2, -1.0])).value == -np.inf < concave(np.ones(4)).value


def test_prediction_along_a_path():
    fit = fit_long(long_cohort(300, 7), family="exponential")
    path = pd.DataFrame({"start": [0, 1, 3], "stop": [1, 3, 4], "marker": [0, 2, -1], "arm": 1})
    a, b, c = fit.distribution(path).rate
    along = {"episodes": ("start", "stop")}
    hazards = np.array([a / 2, a, a + b, a + 2 * b + 3 * c])
    survival = fit.predict_survival(path, [0.5, 1, 2, 6], **along)
    assert_allclose(survival, [np.exp(-hazards)])
    assert_allclose(fit.predict_quantile(path, 1 - survival[0], **along), [[0.5, 1, 2, 6]])
    assert_allclose(fit.predict_survival(path, 2, given=0.5, **along), np.exp(-a / 2 - b))
    assert_allclose(fit.predict_survival(path[1:], [0.5, 2], **along), [[1, np.exp(-b)]])
    d = fit.distribution(path, **along)
    assert_allclose(d.hazard([1, 1.5, 9]), [a, b, c])
    mean = -np.expm1(-a) / a - np.exp(-a) * np.expm1(-2 * b) / b + np.exp(-a - 2 * b) / c
    assert_allclose(d.mean(), mean)
    assert_allclose(d.log_prob(1 - 2.0**-45, 1 + 2.0**-45), np.log((a + b) * 2.0**-45) - a)
    assert_allclose(d.sample(20_000, rng=0).mean(), mean, rtol=0.03)
    # H(2) = a + b, and each rate is the exponential of a linear predictor.
    gradient = a * np.array([0, 1, 1]) + b * np.array([2, 1, 1])
    half_width = 1.959964 * np.sqrt(gradient @ fit.cov @ gradient) / (a + b)
    limits = np.ravel(fit.survival_limits(path, 2, **along))
    assert_allclose(limits, np.exp(-(a + b) * np.exp([half_width, -half_width])), rtol=1e-6)
    with pytest.raises(ValueError, match="Pass episodes too"):
        fit.predict_survival(path, 1, id=[1, 1, 1])


@pytest.mark.parametrize("family", ["weibull", "cox"])
def test_analyses_are_by_subject(family, tmp_path):
    data = long_cohort(150, 8)
    fit, lower, upper = fit_long(data, family=family), data.lower[::4], data.upper[::4]
    assert "150 subjects" in str(fit) and "change by episode" in str(fit)
    assert_allclose(fit.residuals().sum(), 0, atol=1e-5)
    assert fit.residuals("dfbeta").shape == (150, len(fit.params))
    times = fit.impute(3, rng=0)
    assert ((times > lower.to_numpy()) & (times <= upper.to_numpy())).all()
    low, high = fit.profile_interval("marker")
    widening = fit.variance.cov[0, 0] / fit.estimate.cov[0, 0]
    for limit in (low, high):
        held = fit_long(data, family=family, fixed={"marker": limit})
        assert_allclose(2 * (fit.loglik - held.loglik), 3.841459 * widening, atol=1e-3)

    fit.save(tmp_path / "fit.json")
    loaded = icfast.load(tmp_path / "fit.json")
    assert_array_equal(*(f.predict_survival(data, [1, 3], **PATH) for f in (fit, loaded)))
    again = loaded.with_rows("lower", "upper", data=data, id="id")
    assert_allclose(again.residuals("score"), fit.residuals("score"), atol=1e-5)


def test_coxs_intervals_allow_for_bias_as_those_of_the_plain_model_do():
    rows = episode_cohort(100, n_visits=1)
    spans, noise = (rows.pop("start"), rows.pop("stop")), rows["X"][::4, 0].repeat(4)
    rows["X"] = noise + (rows["upper"] < np.inf)  # which does not change
    plain = icfast.fit(*(rows[name][::4] for name in ("lower", "upper", "X")), family="cox")
    split = icfast.fit(**rows, episodes=spans, family="cox")
    assert plain.variance.shrinkage < 0.95
    assert_allclose(split.variance.shrinkage, plain.variance.shrinkage, rtol=1e-4)
    assert_allclose(split.summary(), plain.summary(), rtol=1e-4)


def test_nesting_is_judged_on_all_the_episodes():
    data = long_cohort(200, 2)
    at_risk = data.start < data.upper.where(data.upper < np.inf, data.lower)
    data["final"] = data.marker.where(at_risk).groupby(data.id).transform("last")
    plain = icfast.fit("lower", "upper", "final", data=data[::4], model="ph")
    assert icfast.compare(plain, fit_long(data, "marker + arm")).p_value.isna().all()
    assert icfast.compare(plain, fit_long(data, "marker + final")).p_value.notna().any()


@pytest.mark.parametrize("family", ["weibull", "cox"])
def test_a_scan_matches_features_to_subjects(family):
    data, rng = long_cohort(300, 3), np.random.default_rng(0)
    features = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"]).rename_axis("id")
    with pytest.warns(UserWarning, match="again on the other 280"):
        found = icfast.scan(fit_long(data, family=family), features[:19:-1])
    for j, name in enumerate(features):
        rows = data.assign(x=features[name].to_numpy().repeat(4))[80:]
        estimate = fit_long(rows, "marker + arm + x", family=family).estimate
        null = fit_long(rows, family=family)
        variance = estimate.cov[2, 2] * dispersion(null)
        if family == "weibull":  # whose squared scores for a shift exceed its information here
            squares = np.square(np.asarray(null.residuals("score"))[:, 2]).sum()
            variance *= squares / np.linalg.inv(null.cov)[2, 2]
        wald = math.erfc(abs(estimate.theta[2]) / (2 * variance) ** 0.5)
        assert_allclose(found.p_value.iloc[j], wald, rtol=0.03)


def test_resamples_posteriors_and_checks_are_of_subjects():
    data = long_cohort(200, 4)
    fit = fit_long(data)
    assert_allclose(fit.bootstrap(200, rng=0).se[:2], fit.se, rtol=0.2)
    posterior = fit.posterior(400, rng=0)
    assert_allclose(posterior.summary().sd[:2], fit.se, rtol=0.2)
    schedule = icfast.Schedule(visits=[1, 2, 3])
    lower, upper = icfast.simulate(fit.distribution(data, **PATH), schedule, rng=0)
    again = fit_long(data.assign(lower=lower.repeat(4), upper=upper.repeat(4)))
    assert (abs(again.coef - fit.coef) < 3 * again.se).all()
    assert "200" in str(icfast.retrodictive_check(again, schedule, rng=0))


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda d: d.drop(5), "leave a gap for subject 1"),
        (lambda d: d.drop(8), "gap after time 0 for subject 2"),
        (lambda d: d[d.start == 0], "gap at the end for subjects"),
        (lambda d: pd.concat([d, d[13:14]]), "overlap for subject 3"),
        (lambda d: d.assign(lower=d.lower * (d.index != 5)), "lower differs .* subject 1"),
        (lambda d: d.assign(upper=d.upper.mask(d.index == 9, 20)), "upper differs .* subject 2"),
        (lambda d: d.assign(stop=d.stop.mask(d.index == 2)), "missing end.* row 2"),
        (lambda d: d.assign(id=d.id.mask(d.index == 2)), "id has missing values in row 2"),
    ],
)
def test_broken_histories_are_refused_by_name(change, message):
    with pytest.raises(ValueError, match=message):
        fit_long(change(long_cohort(50, 9)))


@pytest.mark.parametrize(
    "keywords, message",
    [
        ({"id": None}, "needs id"),
        ({"model": None}, "model='ph'"),
        ({"family": "semiparametric", "model": "po"}, "proportional hazards"),
        ({"growth_rate": 0.1}, "combined with growth_rate"),
        ({"origin_window": ("start", "start")}, "combined with origin_window"),
        ({"cluster": "marker"}, "cluster differs"),
        ({"family": "cox", "cutoff": 99}, "cutoff"),
    ],
)
def test_unsupported_combinations_are_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        fit_long(long_cohort(50), **keywords)


def test_a_missing_value_drops_the_whole_subject():
    data = long_cohort(80)
    dropped = fit_long(data.assign(marker=data.marker.mask(data.index == 5)), missing="drop")
    assert (dropped.n_obs, dropped.n_dropped) == (79, 4)
    assert_allclose(dropped.coef, fit_long(data[data.id != 1]).coef)


@pytest.mark.parametrize("family", ["weibull", "cox"])
def test_a_group_without_events_has_an_infinite_coefficient(family):
    data = long_cohort(200).assign(spared=lambda d: 1 * ((d.upper == np.inf) & (d.id % 3 == 0)))
    fit = fit_long(data, "marker + spared", family=family)
    others = fit_long(data[data.spared == 0], "marker", family=family)
    assert_allclose(fit.coef, [*others.coef, -np.inf], atol=1e-4)


@pytest.mark.parametrize("family", ["weibull", "cox"])
def test_a_failure_is_diagnosed_on_the_episodes(family):
    data = long_cohort(80).assign(twice=lambda d: 2 * d.marker)
    with pytest.raises(ValueError, match="'twice' is a combination of 'marker'"):
        fit_long(data, "marker + twice", family=family)


def test_a_subject_who_enters_after_the_curve_has_ended_has_residuals():
    times, entry = np.array([1.0, 2, 3, 4, 5, 9]), np.array([0.0, 0, 0, 0, 0, 7])
    rows = {"X": [0, 1, 0, 1, 0, 1], "entry": entry, "family": "cox"}
    long = icfast.fit(times, times, **rows, id=np.arange(6), episodes=(entry, times))
    np.testing.assert_allclose(
        long.residuals(), icfast.fit(times, times, **rows).residuals(), atol=1e-6
    )


def test_a_large_cohort_is_the_sum_of_its_blocks():
    data = long_cohort(700, exact=0.2)
    copies = pd.concat([data.assign(id=data.id + 700 * k) for k in range(4)])
    small, large = fit_long(data, counts=np.full(len(data), 4)), fit_long(copies, n_threads=2)
    assert_allclose([large.params, *large.cov], [small.params, *small.cov], rtol=1e-6)
    assert_allclose(large.residuals("score"), np.tile(small.residuals("score"), (4, 1)), atol=1e-7)
    assert large.loglik == fit_long(copies, n_threads=1).loglik == pytest.approx(small.loglik)


def test_episodes_that_are_not_named_do_not_count_as_subjects():
    data = long_cohort(50, 0)
    with pytest.raises(ValueError, match=r"id repeats with the same bounds.*episodes"):
        icfast.fit("lower", "upper", "marker", data=data, id="id")
    assert icfast.fit("lower", "upper", "marker", data=data, id="id", cluster="id").n_obs == 200


def test_rounded_ends_of_episodes_are_named_as_such():
    data = long_cohort(50, 0)
    with pytest.raises(ValueError, match=r"last digits.*float32"):
        fit_long(data.assign(start=data.start.astype("float32")))


def test_with_one_visit_each_a_splines_errors_match_the_spread_of_its_estimates():
    """The information alone gives errors of about 0.83 times that spread."""
    cohorts = [episode_cohort(100, seed=seed, n_visits=1) for seed in range(150)]
    fits = [
        icfast.fit(episodes=(d.pop("start"), d.pop("stop")), **d, family="spline", model="ph")
        for d in cohorts
    ]
    errors = np.array([(fit.coef - [0.5, 0.0, -0.5]) / fit.se for fit in fits])
    assert 0.85 < errors.std() < 1.08
    assert (abs(errors) < 1.96).mean() > 0.93

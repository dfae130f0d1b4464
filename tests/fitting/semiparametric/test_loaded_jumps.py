"""A loaded fit's intervals are those of its own jumps, whichever others would fit as well."""

import numpy as np
import pytest

import icfast


@pytest.mark.parametrize("model", ["ph", "po"])
@pytest.mark.parametrize("has_entry", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_saved_jumps_are_the_solution_again(model, has_entry, seed, tmp_path):
    rng = np.random.default_rng(seed)
    x, strata, entry = rng.normal(size=150), np.arange(150) % 3, rng.uniform(0, 3, 150) * has_entry
    entry[: 30 * (model == "po")] = 0.0  # as odds depend on the risk before entry
    wait = np.floor(rng.exponential(8, 150) * np.exp(-0.4 * x))
    bounds = entry + wait.clip(max=4), np.where(wait < 4, entry + wait + 1, np.inf)
    rows = {"strata": strata, "offset": x**2 / 4} | ({"entry": entry} if has_entry else {})
    fit = icfast.fit(*bounds, x, family="semiparametric", model=model, **rows)
    fit.save(tmp_path / "fit.json")
    loaded = icfast.load(tmp_path / "fit.json").with_rows(*bounds, x, **rows)
    for ours, theirs in zip(
        fit.estimate.jumps.solution, loaded.estimate.jumps.solution, strict=True
    ):
        assert theirs == pytest.approx(ours, abs=1e-8)
    new = {"strata": strata[:6], "offset": np.zeros(6)}
    limits = (each.survival_limits(x[:6], [2.0, 4.0], **new) for each in (fit, loaded))
    np.testing.assert_allclose(*limits, atol=1e-6)

import pickle

import numpy as np
import pytest

import icfast
from tests import expected


@pytest.mark.parametrize("row", expected.fits(family="semiparametric"), ids=expected.fit_id)
def test_reaches_icenreg(row):
    fit = icfast.fit(*expected.dataset(row["data"]), family="semiparametric", model=row["model"])
    expected.assert_fit(fit, row)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).se, fit.se)

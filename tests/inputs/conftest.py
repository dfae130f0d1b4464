import numpy as np
import pandas as pd
import pytest

from icfast.inputs.reading import read_cohort


@pytest.fixture
def frame():
    rng, n = np.random.default_rng(1), 60
    left = rng.uniform(1, 2, n)
    columns = {
        "left": left,
        "right": left + 1,
        "age": rng.uniform(30, 80, n),
        "dose": rng.integers(1, 4, n),
        "arm": rng.choice(["drug", "control", "other"], n),
        "sex": rng.choice(["m", "f"], n),
        "smoker": rng.random(n) < 0.5,
        "body mass": rng.normal(70, 5, n),
    }
    return pd.DataFrame(columns, index=np.arange(100, 100 + n))


@pytest.fixture
def read(frame):
    def read(X=None, data=frame, **keywords):
        return read_cohort("left", "right", X, data=data, positive=True, **keywords)

    return read


@pytest.fixture(
    params=[
        "1",
        "~ sex + age + C(arm) + smoker + C(dose) + C(smoker) + age",
        "arm * sex + age:arm",
        "age:sex + dose:smoker",
        "center(age) + scale(dose) + np.log(`body mass`) + I(age ** 2 / 10 ** 3)",
        "bs(age, df=5) + poly(dose, 2):sex",
        "cr(age, df=3, constraints='center') + poly(dose, 2, raw=True) + standardize(age)",
        "C(arm, contr.treatment('drug')) + C(dose, Sum) + C(age > 50)",
        "C(arm, levels=['other', 'drug', 'control']) + I(sex == 'm') + Q('body mass')",
    ]
)
def formula(request):
    return request.param

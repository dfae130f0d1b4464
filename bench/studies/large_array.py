"""A fit and a scan of one array with more than 2^31 elements; it needs 12 GB of memory.

    python -m bench.studies.large_array

The rows are copies of a small cohort, so the answers must be those of the small one with counts.
"""

import numpy as np

import icfast
from bench.cohorts import cohort

N_DISTINCT, N_COPIES, N_COLUMNS = 5_003, 2_200, 200


def main() -> None:
    small = cohort(N_DISTINCT, 0)
    small["X"] = np.random.default_rng(0).integers(0, 3, (N_DISTINCT, N_COLUMNS), np.int8)
    large = {name: np.concatenate([values] * N_COPIES) for name, values in small.items()}
    assert large["X"].size > 2**31

    def results(data: dict, **options: int) -> dict[str, np.ndarray]:
        null = icfast.fit(data["lower"], data["upper"], **options)
        z = icfast.scan(null, data["X"], refit="none")["z"].to_numpy()
        fit = icfast.fit(**data, **options)
        return {"scan's z": z, "coefficients": fit.coef, "standard errors": fit.se}

    wanted = results(small, counts=N_COPIES)
    for name, values in results(large).items():
        error = abs(values - wanted[name]).max() / abs(values).max()
        print(f"{large['X'].size:,} elements, {name}: relative difference {error:.1e}")
        assert error < 1e-7


if __name__ == "__main__":
    main()

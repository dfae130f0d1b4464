"""`icfast.scan` and `scan_sets`: tests of features, alone or in sets, from one null fit."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from icfast._typing import UserData
from icfast.inputs.numbers import is_a
from icfast.models.fitted import Fitted
from icfast.omics.opening import open_sources
from icfast.omics.run import Run
from icfast.omics.set_run import SetRun

if TYPE_CHECKING:
    import pandas as pd


def scan(
    null_fit: Fitted,
    features: UserData,
    sample_ids: UserData = None,
    feature_names: UserData = None,
    *,
    in_order: bool = False,
    refit: str = "hits",
    interaction: str | None = None,
    condition: UserData = None,
    min_allele_count: float | None = None,
    max_missing: float | None = None,
    region: UserData = None,
    include: UserData = None,
    exclude: UserData = None,
    checkpoint: str | os.PathLike[str] | None = None,
    n_threads: int | None = None,
) -> pd.DataFrame:
    """Test each feature, adjusted for the covariates of a fit that has none of the features.

    Parameters
    ----------
    null_fit : Fit
        From `icfast.fit`, of any family. With ``id=``, samples are matched by ID. If the features
        lack some, it is fitted again without them, and a warning gives the counts.
    features : array, Dask array, data frame, sparse matrix, AnnData, or one or more paths
        Samples by features, or .bed, .pgen, .bgen, .vcf, .vcf.gz or .bcf files. Missing values
        take the feature's regression on the covariates.
    sample_ids : array-like, or for files the path of a .sample, .fam or .psam, optional
        The ID of each row of `features`; by default its index, `obs_names` or the file's own.
    feature_names : array-like, optional
        By default the source's own, or x0, x1 and so on.
    in_order : bool
        That the rows of `features` are those given to `icfast.fit`, in the same order. It is
        needed when only one of the two has IDs.
    refit : {"hits", "all", "none"}
        Which features get the coefficient of a full fit. Hits have a q-value of at
        most 0.05. The others get an estimate from the null fit.
    interaction : str, optional
        A covariate of `null_fit`, such as "arm". Each feature's product with it is tested,
        adjusted for the feature's main effect, whose own test is added as main_p_value.
    condition : name or list of names, optional
        Features to adjust every test for, such as a locus's lead variant.
    min_allele_count : float, optional
        Leave out variants with fewer copies of their rarer allele in the analysed samples.
    max_missing : float, optional
        Leave out features that are missing in a greater proportion of those samples.
    region : str or list of str, optional
        Scan only these, such as "X" or "6:28000000-34000000", ends included.
    include, exclude : list of names, or path of a file of them, optional
        Scan only these features, or all but these.
    checkpoint : path, optional
        A folder in which a scan of files saves results as it goes. The same call resumes there.
    n_threads : int, optional
        By default as in `null_fit`. Results are the same at any count.

    Returns
    -------
    pandas.DataFrame
        A row for each feature, in their order: feature, coef, se, the ratio, z, p_value,
        neg_log10_p, q_value, refitted, status, n_missing, n, allele_frequency, allele_count,
        direction, risk_coef, score and score_variance. z and p_value are the score test's, with a
        saddlepoint correction in the tails, and coef / se gives that p-value. Files add
        chromosome, position, counted_allele, other_allele and marker.
        Its `attrs` describe the model, and count the samples and the features that were left out.

    Examples
    --------
    >>> import icfast, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> genes = rng.normal(size=(300, 50))
    >>> year = np.floor(5 * rng.weibull(1.5, 300) * np.exp(-0.4 * genes[:, 7]))
    >>> table = icfast.scan(icfast.fit(year, year + 1), genes)
    >>> table.loc[table.q_value < 0.01, "feature"].tolist()
    ['x7']
    """
    options: dict[str, Any] = {
        **{"in_order": in_order, "refit": refit, "checkpoint": checkpoint, "n_threads": n_threads},
        **{"min_allele_count": min_allele_count, "max_missing": max_missing, "region": region},
        **{"include": include, "exclude": exclude},
        **{"interaction": interaction, "condition": condition},
    }
    if is_a(features, "dask.array", "Array"):
        from icfast.partitioned.scanning import scan as on_workers

        return on_workers(null_fit, features, sample_ids, feature_names, **options)
    return Run(null_fit, open_sources(features, feature_names), sample_ids, **options).table()


def scan_sets(
    null_fit: Fitted,
    features: UserData,
    sets: UserData,
    sample_ids: UserData = None,
    feature_names: UserData = None,
    *,
    weights: str = "beta",
    condition: UserData = None,
    in_order: bool = False,
    max_allele_frequency: float | None = None,
    min_allele_count: float | None = None,
    max_missing: float | None = None,
    exclude: UserData = None,
    n_threads: int | None = None,
) -> pd.DataFrame:
    """Test sets of features, such as each gene's rare variants, by burden, SKAT and both together.

    Parameters
    ----------
    null_fit, features, sample_ids, feature_names, condition, in_order, n_threads
        As in `icfast.scan`.
    sets : dict, or path
        Each set's features, by name or by position from 0. A file has a set's name and then
        names of features on each line. Sets may overlap.
    weights : {"beta", "flat"}
        A variant weighs (1 - f) ** 24, where f is its rarer allele's frequency; or all weigh 1.
    max_allele_frequency : float, optional
        Leave out variants whose rarer allele is commoner than this in the analysed samples.
    min_allele_count, max_missing, exclude : optional
        Leave out features, as in `icfast.scan`.

    Returns
    -------
    pandas.DataFrame
        A row for each set, in their order: set, n_features, n_tested, allele_count; the burden's
        coef, se, risk_coef and direction; p_burden, p_skat; and their combination, as p_value,
        neg_log10_p and q_value. Files add the chromosome and position of its first variant.

    Examples
    --------
    >>> import icfast, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> variants = rng.binomial(2, 0.005, (2000, 20))
    >>> year = np.floor(5 * rng.weibull(1.5, 2000) * np.exp(-0.5 * variants[:, :10].sum(axis=1)))
    >>> genes = {"A": range(10), "B": range(10, 20)}
    >>> table = icfast.scan_sets(icfast.fit(year, year + 1), variants, genes)
    >>> table.loc[table.q_value < 0.01, "set"].tolist()
    ['A']
    """
    options: dict[str, Any] = {
        **{"weights": weights, "in_order": in_order, "n_threads": n_threads, "exclude": exclude},
        **{"min_allele_count": min_allele_count, "max_missing": max_missing},
        **{"max_allele_frequency": max_allele_frequency, "condition": condition},
    }
    sources = open_sources(features, feature_names)
    return SetRun(null_fit, sources, sets, sample_ids, **options).table()

"""Benchmarks of icfast beside its peers: ``python -m bench --help``.

A suite is one file in ``bench/suites`` with a list ``CASES``; ``bench.case`` describes the parts,
and ``bench.peers`` holds the contestants that several suites share::

    from functools import partial

    from bench.case import Case, Python, R
    from bench.cohorts import cohort

    def ours(data):
        return lambda: icfast.npmle(data["lower"], data["upper"])

    CASES = [
        Case("npmle", partial(cohort, p=0), n=100_000, targets={"ic_np": 4}, contestants=[
            Python("icfast", ours, loglik=lambda curve: curve.loglik),
            R("ic_np", "icenReg", "ic_np(cbind(lower, upper))", loglik="result$llk"),
        ]),
    ]

Simulation studies are scripts in ``bench/studies``: ``python -m bench.studies.NAME``.
"""

"""Fits and scans whose data are spread over Dask partitions. `docs/dask.md` is the guide."""

"""Fits and scans whose data are spread over Dask partitions. `docs/dask.md` is the guide."""

from icfast.integrations.dask.scanning import scan

__all__ = ["scan"]

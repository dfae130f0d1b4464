"""PLINK 1 binary genotypes: a .bed file with its .bim and .fam."""

from __future__ import annotations

import csv
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from icfast.omics.blocks import Block, Packed
from icfast.omics.sources import VIEWED_FEATURES, Source

MAGIC = b"\x6c\x1b\x01"  # the last byte says that each variant's samples are adjacent
FAM_COLUMNS = {1: str}
BIM_COLUMNS = {0: str, 1: str, 3: np.int64, 4: str, 5: str}


class PlinkSource(Source):
    """Counts copies of the first allele in the .bim file. Samples go by the .fam file's IID."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        if self.path.suffix != ".bed":
            raise ValueError(
                f"features is the path {str(path)!r}, which does not end in .bed. Give a PLINK "
                ".bed file, or read the file into an array, a data frame or an AnnData."
            )
        with self.path.open("rb") as file:
            if file.read(3) != MAGIC:
                raise ValueError(
                    f"features: {self.path.name} is not a variant-major PLINK .bed file. "
                    "Write one with `plink --make-bed`."
                )
        lines = self.path.with_suffix(".fam").read_bytes().splitlines()
        n_samples = len(list(filter(bytes.strip, lines)))
        variants = self._read(".bim", BIM_COLUMNS)
        self.shape, self.n_bytes = (n_samples, len(variants)), -(-n_samples // 4)
        size, expected = self.path.stat().st_size, len(MAGIC) + self.n_bytes * len(variants)
        if size != expected:
            raise ValueError(
                f"features: {self.path.name} has {size:,} bytes, but the {n_samples:,} samples "
                f"in its .fam file and the {len(variants):,} variants in its .bim file need "
                f"{expected:,}. Use the three files that were written together."
            )
        self.names = variants[1].to_numpy()
        names = {0: "chromosome", 3: "position", 4: "counted_allele", 5: "other_allele"}
        self.annotations = variants[list(names)].rename(columns=names)

    @cached_property
    def sample_ids(self) -> Any:
        """Read only if they are matched: that takes as long as testing a thousand variants."""
        return self._read(".fam", FAM_COLUMNS)[1].to_numpy()

    @property
    def block_size(self) -> int:
        return max(super().block_size, VIEWED_FEATURES)

    def block(self, start: int, stop: int) -> Block:
        offset, shape = len(MAGIC) + start * self.n_bytes, (stop - start, self.n_bytes)
        packed = np.memmap(self.path, np.uint8, "r", offset, shape)
        return Packed(np.asarray(packed).T, self.shape[0])

    def _read(self, suffix: str, columns: Any) -> Any:
        import pandas as pd

        path = self.path.with_suffix(suffix)
        verbatim: Any = {"header": None, "na_filter": False, "quoting": csv.QUOTE_NONE}
        try:
            return pd.read_csv(path, sep=r"\s+", usecols=list(columns), dtype=columns, **verbatim)
        except ValueError as error:
            raise ValueError(
                f"features: {path.name} is not as PLINK writes it ({error}). "
                "Write the files again with `plink --make-bed`."
            ) from error

"""Build with: python setup.py build_ext --inplace"""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import setup

import icfast

# An editable install of icfast is not on sys.path, where Cython would look for its .pxd file.
setup(
    ext_modules=cythonize("weibull_cohort.pyx", include_path=[str(Path(*icfast.__path__).parent)])
)

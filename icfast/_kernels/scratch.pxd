# Working memory for one call of a kernel, aligned for the widest vectors.

from libc.stdlib cimport malloc


cdef inline double* allocate(Py_ssize_t n_doubles, void** block) except NULL:
    """Uninitialised doubles; pass `block[0]` to `free` afterwards."""
    block[0] = malloc(8 * n_doubles + 64)
    if block[0] == NULL:
        raise MemoryError()
    return <double*>((<size_t>block[0] + 63) & ~<size_t>63)

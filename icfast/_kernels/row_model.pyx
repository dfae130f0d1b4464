"""The base of every family's kernel; row_model.pxd states the contract."""


cdef class RowModel:
    cdef void fill(self, Tile* tile) noexcept nogil:
        pass

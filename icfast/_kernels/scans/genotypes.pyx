# icfast: vectorised
"""Products of genotypes with a few vectors.

Four samples have 81 combinations of genotypes. Their contributions are tabulated once for all the
variants, so that a byte in PLINK's packing costs one look-up in place of four multiplications.
"""

cimport numpy as cnp
from libc.stdint cimport int8_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from icfast._kernels.base.arrays cimport checked_data, doubles, flags
from icfast._kernels.scans.carriers cimport list_missing, next_missing
from icfast._kernels.scans.feature_sums cimport load, store
from icfast._kernels.base.gram cimport LANES, ZEROS, lanes
from icfast._kernels.base.scratch cimport allocate, prefetch_line

cnp.import_array()

cdef enum:
    WORD = 32  # samples in 64 bits, at two bits each: 3, 2 and 0 for 0, 1 and 2 copies
    MISSING = 1
    MISSING_INT8 = 129  # -127
    STAGE = 16  # words of every variant that are gathered at once
    WIDEST = 24  # columns of the basis that are tabulated at once
    GROUP = 256  # variants whose sums stay cached through the rounds of their missing calls

cdef uint64_t LOW_BITS = 0x5555555555555555ULL  # of each sample's two

ctypedef fused decoded:
    float
    int8_t


cdef struct Job:
    const uint8_t* data
    Py_ssize_t per_row, per_variant, n_rows, m, width
    Py_ssize_t pitch  # of `words`: an odd number of cache lines, so that its rows share no sets
    const double* basis
    const double* doubled
    double* sums
    double* missing
    uint8_t* foreign
    double* tables
    uint64_t* words  # (STAGE, variants)
    uint8_t* bytes  # 8 for each variant: for packing, its rows in the tables, then missing calls
    Py_ssize_t* owners  # the variants that have those


def add_genotypes(cnp.ndarray values, basis, doubled, sums, missing, foreign):
    """Add g @ basis to `sums`, and the basis at missing values to `missing`.

    `values` has a column for each variant: either packed uint8 with adjacent rows, or int8,
    contiguous along one axis, in which case `foreign` marks those that are not genotypes.
    `basis` has a multiple of 32 rows, and of 8 columns. Two copies count `doubled[k]` in column k.
    """
    cdef Job job
    cdef bint is_packed = values.dtype == "u1"
    job.data = <const uint8_t*>cnp.PyArray_DATA(values)
    job.n_rows, job.m, job.width = values.shape[0], values.shape[1], basis.shape[1]
    job.per_row, job.per_variant = values.strides[0], values.strides[1]
    if not (is_packed or values.dtype == "i1") or job.width % 8 or job.width < 16:
        raise TypeError("values must be bytes, and the basis have 16, 24, ... columns")
    if job.per_row != 1 and job.n_rows > 1 and (is_packed or job.per_variant != 1):
        raise TypeError("values must be contiguous along one axis")
    cdef Py_ssize_t first, k, per_word = 8 if is_packed else WORD
    cdef Py_ssize_t n_words = (job.n_rows + per_word - 1) // per_word
    cdef void* block = NULL
    job.basis, job.doubled = doubles(basis, WORD * n_words * job.width), doubles(doubled, job.width)
    job.sums, job.missing = doubles(sums, job.m * job.width), doubles(missing, job.m * job.width)
    job.foreign = <uint8_t*>checked_data(foreign, cnp.NPY_BOOL, job.m)
    job.pitch = (job.m | 15) + 9
    job.tables = allocate(8 * 81 * WIDEST + STAGE * job.pitch + 2 * job.m, &block)
    job.words = <uint64_t*>(job.tables + 8 * 81 * WIDEST)
    job.bytes = <uint8_t*>(job.words + STAGE * job.pitch)
    job.owners = <Py_ssize_t*>(job.bytes + 8 * job.m)
    with nogil:
        for first from 0 <= first < n_words by STAGE:
            if is_packed or job.per_row == 1:
                gather_variants(&job, first * per_word, is_packed)
            for k in range(min(STAGE, n_words - first)):
                if is_packed or job.per_row == 1:
                    add_word(&job, first + k, job.words + k * job.pitch)
                else:
                    gather_samples(&job, (first + k) * WORD)
                    add_word(&job, first + k, job.words)
    free(block)


cdef void gather_variants(Job* job, Py_ssize_t first, bint is_packed) noexcept nogil:
    """A stage of words from row `first`, where each variant's values are adjacent."""
    cdef Py_ssize_t i, j, size = STAGE * (8 if is_packed else WORD)
    cdef Py_ssize_t n = min(size, job.n_rows - first)
    cdef const uint8_t* line
    cdef uint8_t[STAGE * WORD] last
    cdef uint64_t[STAGE] words
    memset(last, 0, STAGE * WORD)
    for j in range(job.m):
        line = job.data + first + j * job.per_variant
        for i from 0 <= i <= size by 64:  # it need not start on a cache line
            prefetch_line(line + 8 * job.per_variant + i)
        if n < size:
            line = <uint8_t*>memcpy(last, line, n)
        if is_packed:
            memcpy(words, line, 8 * STAGE)
        else:
            job.foreign[j] |= pack(line, <uint8_t*>words)
        for i in range(STAGE):
            job.words[i * job.pitch + j] = words[i]


cdef inline uint8_t pack(const uint8_t* values, uint8_t* out) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint8_t foreign = 0
    cdef uint8_t[STAGE * WORD] codes
    for i in range(STAGE * WORD):
        foreign |= is_foreign(values[i])
        codes[i] = code(values[i])
    join_codes(codes, STAGE * 8, out)
    return foreign


cdef inline void join_codes(const uint8_t* codes, Py_ssize_t n_bytes, uint8_t* out) noexcept nogil:
    cdef Py_ssize_t i
    cdef uint32_t four = 0
    for i in range(n_bytes):
        memcpy(&four, codes + 4 * i, 4)
        out[i] = (four * 0x01041040U) >> 24  # moves four two-bit codes into the top byte


def pack_calls(cnp.ndarray rows, packed, is_called):
    """Pack the variants that hold no fraction into the first rows of `packed`, and count them.

    `rows` is (variants, samples), of int8 up to 2 or float32; negative values and NaN are missing.
    """
    cdef Py_ssize_t j, count = 0, m = rows.shape[0], n = rows.shape[1], n_bytes = (n + 3) // 4
    cdef bint is_float = rows.dtype == "f4"
    cdef void* data = checked_data(rows, cnp.NPY_FLOAT if is_float else cnp.NPY_INT8, m * n)
    cdef uint8_t* out = flags(packed, m * n_bytes)
    cdef uint8_t* called = <uint8_t*>checked_data(is_called, cnp.NPY_BOOL, m)
    with nogil:
        for j in range(m):
            if is_float:
                called[j] = pack_variant(<const float*>data + j * n, n, out + count * n_bytes)
            else:
                called[j] = pack_variant(<const int8_t*>data + j * n, n, out + count * n_bytes)
            count += called[j]
    return count


cdef bint pack_variant(const decoded* values, Py_ssize_t n, uint8_t* out) noexcept nogil:
    cdef Py_ssize_t i, first, size
    cdef uint8_t[STAGE * WORD + 4] codes
    cdef uint8_t none, one, two, has_fraction = 0
    cdef decoded x
    for first from 0 <= first < n by STAGE * WORD:
        size = min(STAGE * WORD, n - first)
        if decoded is int8_t and size == STAGE * WORD:  # a constant size is quicker
            for i in range(STAGE * WORD):
                codes[i] = MISSING if values[first + i] < 0 else code(<uint8_t>values[first + i])
            join_codes(codes, STAGE * 8, out + first // 4)
            continue
        for i in range(size):
            x = values[first + i]
            none, one, two = x == <decoded>0, x == <decoded>1, x == <decoded>2
            codes[i] = MISSING + 2 * none + one - two
            has_fraction |= (x > <decoded>0) ^ (one | two)
        if has_fraction:
            return False
        memset(codes + size, 0, 4)
        join_codes(codes, (size + 3) // 4, out + first // 4)
    return True


cdef void gather_samples(Job* job, Py_ssize_t first) noexcept nogil:
    """One word from sample `first`, where each sample's values are adjacent."""
    cdef Py_ssize_t i, j, k, m = job.m
    cdef const uint8_t* lines[4]
    cdef uint8_t* packed = job.bytes
    cdef uint8_t* words = <uint8_t*>job.words
    for i in range(8):
        for k in range(4):  # samples past the last weigh 0
            lines[k] = job.data + min(first + 4 * i + k, job.n_rows - 1) * job.per_row
            for j from 0 <= j < m by 64:
                prefetch_line(lines[k] + WORD * job.per_row + j)
        pack_across(lines[0], lines[1], lines[2], lines[3], m, packed + i * m, job.foreign)
    for j in range(m):
        for i in range(8):
            words[8 * j + i] = packed[i * m + j]


cdef inline void pack_across(
    const uint8_t* first, const uint8_t* second, const uint8_t* third, const uint8_t* fourth,
    Py_ssize_t m, uint8_t* packed, uint8_t* foreign,
) noexcept nogil:
    cdef Py_ssize_t j
    cdef uint8_t a, b, c, d
    for j in range(m):
        a, b, c, d = first[j], second[j], third[j], fourth[j]
        packed[j] = code(a) + 4 * code(b) + 16 * code(c) + 64 * code(d)
        foreign[j] |= is_foreign(a) | is_foreign(b) | is_foreign(c) | is_foreign(d)


cdef inline uint8_t code(uint8_t value) noexcept nogil:
    cdef uint8_t called = 3 if value == 0 else (2 if value == 1 else 0)
    return MISSING if value == MISSING_INT8 else called


cdef inline uint8_t is_foreign(uint8_t value) noexcept nogil:
    return (value > 2) & (value != MISSING_INT8)


cdef void add_word(Job* job, Py_ssize_t word, const uint64_t* words) noexcept nogil:
    cdef Py_ssize_t j, column = 0, m = job.m, width = job.width
    cdef const double* rows = job.basis + word * WORD * job.width
    cdef uint64_t* entries = <uint64_t*>job.bytes
    cdef uint64_t any_missing = 0
    for j in range(m):
        entries[j] = in_base_three(words[j])
        any_missing |= words[j] & ~(words[j] >> 1) & LOW_BITS
    while column < job.width:
        if (job.width - column) % 16:
            add_columns(job, rows, column, WIDEST)
            column += WIDEST
        else:
            add_columns(job, rows, column, 16)
            column += 16
    if any_missing and width == 16:  # a constant width is quicker
        add_missing(job, rows, words, 16)
    elif any_missing:
        add_missing(job, rows, words, width)


cdef inline void add_missing(
    Job* job, const double* rows, const uint64_t* words, Py_ssize_t width
) noexcept nogil:
    cdef uint64_t* marks = <uint64_t*>job.bytes
    cdef Py_ssize_t* owners = job.owners
    cdef double* missing = job.missing
    cdef double* total
    cdef Py_ssize_t j, kept, first, m
    for first from 0 <= first < job.m by GROUP:
        m = list_missing(words + first, min(GROUP, job.m - first), marks, owners)
        while m:
            kept = 0
            for j in range(m):
                total = missing + (first + owners[j]) * width
                add_row(total, rows + next_missing(marks, owners, j, &kept) * width, width)
            m = kept


cdef inline void add_row(double* total, const double* row, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t k
    for k from 0 <= k < width by LANES:
        store(total + k, load(total + k) + load(row + k))


cdef inline uint64_t in_base_three(uint64_t word) noexcept nogil:
    """Each byte as its row in a table: its four samples' copies are digits, with 0 if missing."""
    cdef uint64_t carries = ~word & LOW_BITS
    word = carries + (carries & ~(word >> 1))
    word -= (word >> 2) & 0x3333333333333333ULL  # a + 4 b becomes a + 3 b
    return word - 7 * ((word >> 4) & 0x0F0F0F0F0F0F0F0FULL)  # and a + 16 b, a + 9 b


cdef inline void add_columns(
    Job* job, const double* rows, Py_ssize_t column, Py_ssize_t n
) noexcept nogil:
    """n is a constant wherever this is inlined, so that the sums stay in registers."""
    cdef Py_ssize_t b, j, k, m = job.m, width = job.width
    cdef double* tables = job.tables
    cdef double* total = job.sums + column
    cdef const double* entry
    cdef lanes[WIDEST] sums
    cdef const uint8_t* entries = job.bytes
    for b in range(8):
        tabulate(rows + 4 * b * width + column, width, job.doubled + column, tables + 81 * b * n, n)
    for j in range(m):
        if j < WORD * width // 8:
            prefetch_line(rows + WORD * width + 8 * j)
        for k in range(n // LANES):
            sums[k] = load(total + k * LANES)
        for b in range(8):
            entry = tables + entries[8 * j + b] * n
            for k in range(n // LANES):
                sums[k] = sums[k] + load(entry + 81 * b * n + k * LANES)
        for k in range(n // LANES):
            store(total + k * LANES, sums[k])
        total += width


cdef inline void tabulate(
    const double* rows, Py_ssize_t width, const double* doubled, double* table, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t a, b, k, sample
    cdef lanes[4][3] single
    cdef lanes[9] low
    cdef lanes high
    for k from 0 <= k < n by LANES:
        for sample in range(4):
            single[sample][0], single[sample][1] = ZEROS, load(rows + sample * width + k)
            single[sample][2] = single[sample][1] * load(doubled + k)
        for b in range(9):
            low[b] = single[0][b % 3] + single[1][b // 3]
        for a in range(9):
            high = single[2][a % 3] + single[3][a // 3]
            for b in range(9):
                store(table + (9 * a + b) * n + k, high + low[b])

from libc.stdint cimport uint64_t

cdef extern from *:
    """
    #if defined(_MSC_VER)
    #include <intrin.h>
    static __inline int icfast_lowest_bit(unsigned __int64 word) {
        unsigned long place;
        _BitScanForward64(&place, word);
        return (int)place;
    }
    #else
    #define icfast_lowest_bit(word) __builtin_ctzll(word)
    #endif
    """
    # The place of the lowest bit that is set, in a word that is not 0.
    unsigned int lowest_bit "icfast_lowest_bit"(uint64_t word) noexcept nogil


# Missing calls are visited in rounds, one from each word that has any left. A loop over each word's
# own would end at random, and cost a mispredicted branch for nearly every call.
cdef inline Py_ssize_t list_missing(
    const uint64_t* words, Py_ssize_t n, uint64_t* marks, Py_ssize_t* owners
) noexcept nogil:
    """List the words that have the code 01, with the low bits of those codes; and count them."""
    cdef Py_ssize_t i, count = 0
    cdef uint64_t missing
    for i in range(n):
        missing = words[i] & ~(words[i] >> 1) & 0x5555555555555555ULL
        marks[count], owners[count] = missing, i
        count += missing != 0
    return count


cdef inline Py_ssize_t next_missing(
    uint64_t* marks, Py_ssize_t* owners, Py_ssize_t i, Py_ssize_t* kept
) noexcept nogil:
    """The first sample that entry i marks. With more, it is `kept` for the next round."""
    cdef uint64_t missing = marks[i], others = missing & (missing - 1)
    marks[kept[0]], owners[kept[0]] = others, owners[i]
    kept[0] += others != 0
    return lowest_bit(missing) >> 1

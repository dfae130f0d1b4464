"""Which instruction sets this processor and its operating system can run."""

cdef extern from *:
    """
    #if defined(_M_X64)
    #include <windows.h>
    #define ICFAST_HAS_AVX2 IsProcessorFeaturePresent(40)
    #define ICFAST_HAS_AVX512 IsProcessorFeaturePresent(41)
    #elif defined(__x86_64__)
    #define ICFAST_HAS_AVX2 (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    #define ICFAST_HAS_AVX512 (__builtin_cpu_supports("avx512f") \\
        && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") \\
        && __builtin_cpu_supports("avx512vl"))
    #else
    #define ICFAST_HAS_AVX2 0
    #define ICFAST_HAS_AVX512 0
    #endif
    """
    bint ICFAST_HAS_AVX2
    bint ICFAST_HAS_AVX512


def supported():
    """Names of the usable instruction sets, slowest first."""
    return ["baseline"] + ["avx2"] * bool(ICFAST_HAS_AVX2) + ["avx512"] * bool(ICFAST_HAS_AVX512)

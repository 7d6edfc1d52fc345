/* A counter-based generator: a value depends on its key and index alone, never on threads or chunks. */
#pragma once

#include <math.h>
#include <stdint.h>

/* SplitMix64's output function (Steele, Lea and Flood, 2014). */
static inline uint64_t random_bits(uint64_t key, uint64_t index)
{
    uint64_t bits = key + (index + 1) * 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return bits ^ bits >> 31;
}

static inline uint64_t random_key(uint64_t seed, const char *name)
{
    uint64_t key = random_bits(seed, 0);
    for (; *name; name++)
        key = random_bits(key, (unsigned char)*name);
    return key;
}

/* By Box and Muller's transform. */
static inline double random_normal(uint64_t key, uint64_t index)
{
    uint64_t bits = random_bits(key, index);
    return sqrt(-2 * log(((double)(bits >> 24) + 1) * 0x1p-40)) *
           cos(2 * M_PI * (double)(bits & 0xFFFFFF) * 0x1p-24);
}

#pragma once

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
/* Some system headers bring their own, which mean the same. */
#undef MIN
#undef MAX
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(value, low, high) MAX(low, MIN(value, high))
#define PLURAL(count) ((count) == 1 ? "" : "s")
#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))
#define ALWAYS_INLINE inline __attribute__((always_inline))

#pragma once

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(value, low, high) GREATER(low, LESSER(value, high))
#define PLURAL(count) ((count) == 1 ? "" : "s")
#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))
#define ALWAYS_INLINE inline __attribute__((always_inline))

/* Growing arrays that keep nothing but a pointer and a count. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Makes room for one more item after `count`. `items` is the address of the array's pointer. */
void array_grow(void *items, size_t count, size_t item_size);

#define ARRAY_GROW(items, count) array_grow(&(items), count, sizeof(__typeof__(*(items))))

/* qsort, but quick for what is in order already, as most files' headers are. */
void sort_unless_sorted(void *items, size_t count, size_t size, int (*compare)(const void *, const void *));

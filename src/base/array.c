#include "base/array.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

void array_grow(void *items, size_t count, size_t item_size)
{
    /* The capacity is the next power of two, so it need not be stored. */
    if (count & (count - 1))
        return;
    void *array;
    memcpy(&array, items, sizeof array);
    array = must_have(reallocarray(array, count ? 2 * count : 1, item_size));
    memcpy(items, &array, sizeof array);
}

void sort_unless_sorted(void *items, size_t count, size_t size, int (*compare)(const void *, const void *))
{
    for (size_t i = 1; i < count; i++) {
        if (compare((char *)items + (i - 1) * size, (char *)items + i * size) > 0) {
            qsort(items, count, size, compare);
            return;
        }
    }
}

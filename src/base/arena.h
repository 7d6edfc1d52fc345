/* Many small allocations that are freed together. A zeroed Arena is empty. */
#pragma once

#include "base/macros.h"

#include <stddef.h>

typedef struct {
    struct ArenaPage *pages;
} Arena;

/* These return zeroed memory or a copy, and never fail; see memory.h. */
void *arena_alloc(Arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
void *arena_copy(Arena *arena, const void *data, size_t size) __attribute__((returns_nonnull));
char *arena_printf(Arena *arena, const char *format, ...) PRINTF_LIKE(2) __attribute__((returns_nonnull));

/* For a size that a file states, or that grows with a tensor: NULL when memory runs out. */
void *arena_try_alloc(Arena *arena, size_t count, size_t size);

/* Takes over what the other holds, and leaves it empty. */
void arena_adopt(Arena *arena, Arena *other);

void arena_free(Arena *arena);

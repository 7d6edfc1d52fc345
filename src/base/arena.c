#include "base/arena.h"

#include "base/memory.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    PAGE_BYTES = 32 << 10
};

typedef struct ArenaPage {
    struct ArenaPage *next;
    size_t used, size;
    alignas(max_align_t) char data[];
} ArenaPage;

void *arena_try_alloc(Arena *arena, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;
    bytes += -bytes % alignof(max_align_t);

    ArenaPage *page = arena->pages;
    if (!page || page->size - page->used < bytes) {
        size_t room = MAX(bytes, (size_t)PAGE_BYTES);
        page = calloc(1, sizeof *page + room);
        if (!page)
            return NULL;
        page->size = room;
        page->next = arena->pages;
        arena->pages = page;
    }
    page->used += bytes;
    return page->data + page->used - bytes;
}

void *arena_alloc(Arena *arena, size_t count, size_t size)
{
    return must_have(arena_try_alloc(arena, count, size));
}

void *arena_copy(Arena *arena, const void *data, size_t size)
{
    return memcpy(arena_alloc(arena, 1, size), data, size);
}

char *arena_printf(Arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = xvasprintf(format, arguments);
    va_end(arguments);
    char *copy = arena_copy(arena, text, strlen(text) + 1);
    free(text);
    return copy;
}

void arena_adopt(Arena *arena, Arena *other)
{
    ArenaPage **end = &other->pages;
    while (*end)
        end = &(*end)->next;
    *end = arena->pages;
    arena->pages = other->pages;
    other->pages = NULL;
}

void arena_free(Arena *arena)
{
    while (arena->pages) {
        ArenaPage *next = arena->pages->next;
        free(arena->pages);
        arena->pages = next;
    }
}

#include "base/memory_file.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

static ssize_t take(void *cookie, const char *data, size_t size)
{
    MemoryFile *file = cookie;
    if (file->size + size > file->capacity) {
        file->capacity = 2 * file->size + size;
        file->bytes = must_have(realloc(file->bytes, file->capacity));
    }
    memcpy(file->bytes + file->size, data, size);
    file->size += size;
    return (ssize_t)size;
}

void memory_file_open(MemoryFile *file)
{
    *file = (MemoryFile){0};
    file->out = must_have(fopencookie(file, "w", (cookie_io_functions_t){.write = take}));
}

char *memory_file_close(MemoryFile *file)
{
    fputc('\0', file->out);
    fclose(file->out);
    file->size--;
    return file->bytes;
}

#include "base/memory_file.h"

#include <stdlib.h>
#include <string.h>

static ssize_t take(void *cookie, const char *data, size_t size)
{
    MemoryFile *file = cookie;
    if (file->size + size > file->capacity) {
        size_t capacity = 2 * file->size + size;
        char *bytes = realloc(file->bytes, capacity);
        if (!bytes) {
            file->incomplete = true;
            return 0;
        }
        file->bytes = bytes;
        file->capacity = capacity;
    }
    memcpy(file->bytes + file->size, data, size);
    file->size += size;
    return (ssize_t)size;
}

bool memory_file_open(MemoryFile *file)
{
    *file = (MemoryFile){0};
    file->out = fopencookie(file, "w", (cookie_io_functions_t){.write = take});
    return file->out != NULL;
}

char *memory_file_close(MemoryFile *file)
{
    fputc('\0', file->out);
    if (fclose(file->out) != 0 || file->incomplete) {
        free(file->bytes);
        return NULL;
    }
    file->size--;
    return file->bytes;
}

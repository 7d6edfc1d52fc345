/* Libraries that are loaded on first need, and never unloaded. */
#pragma once

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>

static inline void *library_open(const char *name)
{
    return dlopen(name, RTLD_LAZY | RTLD_LOCAL);
}

/* `function` is the address of a function pointer. */
static inline bool library_find(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

/* To ask before calling one that aborts or spins when it gets no memory, as under `ulimit -v`. */
static inline bool library_can_have(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory != MAP_FAILED && munmap(memory, bytes) == 0;
}

/* Libraries that are loaded on first need, and never unloaded. */
#pragma once

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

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

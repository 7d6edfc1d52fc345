/* Finds and loads the CUDA module. The executable itself links no NVIDIA library. */
#pragma once

#include "compute/backend.h"

#define CUDA_MODULE_VARIABLE "SDBENCH_CUDA_MODULE"

/* The compiler and targets of the module that was built with this program, or NULL if none was. */
const char *cuda_build_description(void);

/* The module's file, to be freed; NULL with the reason if there is none. */
char *cuda_module_path(Error *error);

/* What the loaded module has in place of a GPU, if it is one that the tests built; otherwise NULL. */
const char *cuda_stand_in(const Backend *backend);

/* The module is never unloaded, so its context stays warm from job to job. */
const Backend *cuda_load(Error *error);

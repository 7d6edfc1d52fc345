/* Where everything lies in a file that is to be written. Its name's extension picks its format. */
#pragma once

#include "format/output.h"
#include "format/tensor_file.h"

#define SAFETENSORS_EXTENSION ".safetensors"
#define CHECKPOINT_EXTENSION ".ckpt"

typedef struct {
    const char *header; /* the bytes before the first tensor */
    size_t header_size;
    uint64_t file_size;
    struct ZipEntry *entries; /* NULL but in a PyTorch file */
    size_t entry_count;
} Layout;

/* FORMAT_NONE for an extension that cannot be written. */
FileFormat format_of_output(const char *path);

/* From a pickle's objects to a file's tensors and metadata. Private to this folder. */
#pragma once

#include "format/tensor_file.h"
#include "format/torch/pickle.h"

/* A persistent id's items. */
enum {
    STORAGE_TAG,
    STORAGE_CLASS,
    STORAGE_KEY,
    STORAGE_DEVICE,
    STORAGE_COUNT,
    STORAGE_VIEW /* in the legacy format only */
};

bool storage_is_valid(Value storage);

typedef struct {
    /* Where the bytes of the storage with this key lie in the file. */
    bool (*locate)(const void *context, Value key, uint64_t *offset, uint64_t *size, Error *error);
    const void *context;
} Storages;

/* view.c: makes a tensor, but for its name, of an object whose maker starts with REBUILD_PREFIX "tensor". */
bool torch_read_view(Value call, const Storages *storages, Arena *arena, Tensor *tensor, Error *error);

/* contents.c */
bool torch_read_contents(TensorFile *file, const Pickle *pickle, Value root, const Storages *storages,
                         Error *error);

/* optimizer.c. False when memory runs out. */
bool torch_read_optimizer(TensorFile *file, Value root);

/* PyTorch's names for things. Private to this folder. */
#pragma once

#include "format/dtype.h"

#define STATE_DICT_KEY "state_dict"
#define UNTYPED_STORAGE "torch.storage.UntypedStorage"
#define REBUILD_PREFIX "torch._utils._rebuild_"
#define ORDERED_DICT "collections.OrderedDict"

/* An attribute of the outermost dict, where no loader takes it for a tensor. */
#define METADATA_ATTRIBUTE "sdbench_metadata"

/* A storage's class, or for a recent dtype its own name. NULL if PyTorch has neither. */
const char *torch_dtype_global(Dtype dtype);
bool torch_dtype_of(const char *global, Dtype *dtype);

/* Whether ordinary checkpoints refer to it. */
bool torch_global_is_usual(const char *global);

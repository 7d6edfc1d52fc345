/* Which of a LoRA's tensors an optimizer's parameters are. */
#pragma once

#include "model/lora/lora.h"

typedef struct {
    const Tensor **tensors;
    size_t count;
    const char *origin; /* for messages */
} Order;

/* From the names in a text file if there is one, else from those in the optimizer's state, else from a
 * PyTorch LoRA's own order. */
bool order_find(Order *order, const Lora *lora, const TensorFile *optimizer, const char *path, Arena *arena,
                Lines *warnings, Error *error);

/* The true shapes of a GGUF file's tensors. */
#pragma once

#include "format/tensor_file.h"

/* Does nothing to a file of another format. */
void restore_lost_axes(TensorFile *file);

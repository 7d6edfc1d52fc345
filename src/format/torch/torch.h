/* PyTorch's files: a pickle that describes tensors as views of storages, in a zip archive or, before 2020,
 * one after another. */
#pragma once

#include "format/layout.h"
#include "format/tensor_file.h"

/* The readers of the two; see format/internal.h. */
bool torch_recognise_zip(const TensorFile *file, const char *start);
bool torch_read_zip(TensorFile *file, Error *error);
bool torch_recognise_legacy(const TensorFile *file, const char *start);
bool torch_read_legacy(TensorFile *file, Error *error);

/* Gives each tensor its offset. With `wrapped` they go under "state_dict", as Lightning has them. */
bool torch_lay_out(Tensor *tensors, size_t count, const cJSON *metadata, bool wrapped, Arena *arena,
                   Layout *layout, Error *error);

/* An archive holds checksums, so it is told of each chunk of a tensor that is written, by any thread. Forget
 * them before writing again. */
void torch_note_range(const Layout *layout, size_t tensor, uint64_t offset, const void *data, size_t size);
void torch_forget_ranges(const Layout *layout);

/* Once the tensors are written. */
bool torch_finish(const Output *output, const Layout *layout, Error *error);

/* Whether the dtype came after storages had classes, so that older loaders do not know it. */
bool torch_dtype_is_recent(Dtype dtype);

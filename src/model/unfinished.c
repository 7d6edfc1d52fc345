/* Looks for the zeros that an unfinished download leaves, at the end of a file and in gaps. */
#include "model/unfinished.h"

#include "base/memory.h"
#include "base/path.h"
#include "format/diffusers/diffusers.h"
#include "tensor/encoding.h"

#include <stdlib.h>
#include <string.h>

enum {
    SAMPLE_BYTES = 64, /* enough to tell that an end or a matrix is not all zeros */
    BUFFER_BYTES = 256 << 10,
    ZERO_LAYERS = 3,      /* one or two are ordinary, unless they are a quarter of the file */
    CUT_VALUES = 8,       /* zeros that end a row, which padding and pruning rarely leave */
    CUT_BYTES = 16 << 10, /* of zeros after such a row */
    GAP_PROBES = 32
};

/* How far back the zeros at the end of a file are known to reach. */
typedef struct {
    const TensorFile *file;
    uint64_t start;
    bool ended; /* the byte before `start` is not zero */
    char *buffer;
} Zeros;

static bool extend_to(Zeros *zeros, uint64_t offset, Error *error)
{
    while (!zeros->ended && zeros->start > offset) {
        size_t size = MIN(zeros->start - offset, (uint64_t)BUFFER_BYTES);
        if (!tensor_file_read(zeros->file, zeros->start - size, zeros->buffer, size, error))
            return false;
        bool blank = zeros->buffer[0] == 0 && memcmp(zeros->buffer, zeros->buffer + 1, size - 1) == 0;
        size_t left = blank ? 0 : size;
        while (left && zeros->buffer[left - 1] == 0)
            left--;
        zeros->start -= size - left;
        zeros->ended = !blank;
    }
    return true;
}

/* Of a quantised weight, its codes. */
static const Tensor *stored_of(const ModelTensor *entry)
{
    return entry->tensor->packing ? entry->tensor->packing->parts[PACKED_CODES] : entry->tensor;
}

static int compare_last_first(const void *a, const void *b)
{
    uint64_t first = (*(const ModelTensor *const *)a)->tensor->offset,
             second = (*(const ModelTensor *const *)b)->tensor->offset;
    return (first < second) - (first > second);
}

/* A LoRA's module is one layer, however many matrices it has. */
static bool same_layer(const Model *model, const ModelTensor *a, const ModelTensor *b)
{
    const LoraModule *module = model->lora ? model->lora->members[a - model->stored].module : NULL;
    return module && module == model->lora->members[b - model->stored].module;
}

/* Whether the zeros at its end start within a row, and have that many bytes. */
static bool is_cut(const Tensor *tensor, uint64_t zeros_start, uint64_t bytes)
{
    uint64_t size = dtype_size(tensor->dtype), count = tensor->bytes / size,
             row = MAX(count / tensor->shape[0], 1);
    uint64_t filled = (zeros_start - tensor->offset + size - 1) / size, rest = (row - filled % row) % row;
    return filled + MAX(bytes / size, CUT_VALUES) <= count && rest >= MIN(CUT_VALUES, (row + 1) / 2);
}

/* `matrices` are in the order in which the zeros would cover them. */
static bool check_end(const Model *model, Zeros *zeros, const ModelTensor **matrices, size_t count,
                      bool *unfinished, Error *error)
{
    const TensorFile *file = zeros->file;
    size_t layers = 0;
    for (size_t i = 0; i < count && !zeros->ended && !*unfinished; i++) {
        const Tensor *tensor = stored_of(matrices[i]);
        if (!extend_to(zeros, tensor->offset, error))
            return false;
        layers += !zeros->ended && (i == 0 || !same_layer(model, matrices[i - 1], matrices[i]));
        *unfinished = layers >= ZERO_LAYERS || (zeros->ended && is_cut(tensor, zeros->start, CUT_BYTES)) ||
                      (layers > 1 && file->size - zeros->start >= (file->size - file->header_size) / 4);
    }
    return true;
}

/* An optimizer's moments may rightly be zero before training has started. */
static bool is_weight_matrix(const ModelTensor *entry)
{
    const Tensor *tensor = entry->tensor;
    return tensor->rank > 1 && tensor->elements && !stored_of(entry)->strides &&
           dtype_is_computable(tensor->dtype) && entry->part != PART_OPTIMIZER;
}

static bool starts_blank(const TensorFile *file, const ModelTensor *matrix, bool *blank, Error *error)
{
    char bytes[SAMPLE_BYTES] = {0};
    bool ok = tensor_file_read(file, stored_of(matrix)->offset, bytes,
                               MIN(stored_of(matrix)->bytes, sizeof bytes), error);
    *blank = ok && memcmp(bytes, (char[SAMPLE_BYTES]){0}, sizeof bytes) == 0;
    return ok;
}

/* A download over several connections leaves gaps. Unlike layers that were blanked on purpose, a gap starts
 * anywhere within a matrix. */
static bool find_gap(Zeros *zeros, const ModelTensor **matrices, size_t count, bool *found, Error *error)
{
    size_t step = MAX(count / GAP_PROBES, ZERO_LAYERS);
    for (size_t i = 0; i < count && !*found; i += step) {
        size_t blanks = 0;
        for (bool blank = true; blank && i < count; i += blank, blanks += blank)
            if (!starts_blank(zeros->file, matrices[i], &blank, error))
                return false;
        if (blanks < ZERO_LAYERS || i == count)
            continue;
        const Tensor *before = stored_of(matrices[i]);
        *zeros = (Zeros){zeros->file, before->offset + before->bytes, false, zeros->buffer};
        if (!extend_to(zeros, before->offset, error))
            return false;
        *found = is_cut(before, zeros->start, 0);
    }
    return true;
}

/* `fault` becomes the words for what is wrong, if anything is. */
static bool check_part(const Model *model, const TensorFile *file, bool gaps, const char **fault,
                       Error *error)
{
    Zeros zeros = {file, file->size, false, must_have(malloc(BUFFER_BYTES))};
    const ModelTensor **matrices = xcalloc(model->file.count + 1, sizeof(ModelTensor *));
    size_t count = 0;
    bool ends = false, gap = false;
    bool ok =
        extend_to(&zeros, file->size - MIN(file->size - file->header_size, (uint64_t)SAMPLE_BYTES), error);
    for (size_t i = 0; ok && (gaps || !zeros.ended) && i < model->file.count; i++) {
        const ModelTensor *entry = &model->stored[i];
        if (is_weight_matrix(entry) && (!entry->tensor->shard || entry->tensor->shard == file))
            matrices[count++] = entry;
    }
    if (count) {
        qsort(matrices, count, sizeof(ModelTensor *), compare_last_first);
        ok = check_end(model, &zeros, matrices, count, &ends, error) &&
             (ends || !gaps || find_gap(&zeros, matrices, count, &gap, error));
    }
    *fault = ends ? "ends in" : gap ? "has" : NULL;
    free(matrices);
    free(zeros.buffer);
    return ok;
}

/* A LoRA may have any layers zeroed by its block weights, so only its end is looked at. */
bool model_check_whole(const Model *model, bool thorough, Allowed allowed, Error *error)
{
    const TensorFile *part;
    const char *fault = NULL, *index = model->file.whole_model;
    for (size_t i = 0; !fault && (part = tensor_file_part(&model->file, i)); i++)
        if (!part->shard_count && !check_part(model, part, thorough && !model->lora, &fault, error))
            return false;
    if (fault && !refuse_unless_allowed(allowed, ALLOW_ZEROS, error,
                                        "%s %s a long run of weights that are all zero, as an unfinished "
                                        "download does; finish the download, or fetch it again",
                                        part->path, fault))
        return false;
    const ModelFolder *folder = model->file.folder;
    if (folder && folder->missing)
        return refuse_unless_allowed(
            allowed, ALLOW_PARTIAL, error,
            "%s lacks the weights of %s, which its %s lists; download them, or name one component's folder",
            model->file.path, folder->missing, folder->index);
    return !index || refuse_unless_allowed(allowed, ALLOW_PARTIAL, error,
                                           "%s is one shard of several; %s stands for the whole model%s",
                                           model->file.path, path_name(index),
                                           path_exists(index) ? "" : ", and must be downloaded too");
}

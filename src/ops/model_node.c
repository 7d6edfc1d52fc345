#include "ops/model_node.h"

#include "base/array.h"
#include "base/text.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static bool compute_bytes(const Tensor *tensor, uint64_t offset, void *data, size_t size, Error *error)
{
    Dtype dtype = dtype_is_computable(tensor->dtype) ? tensor->dtype : DTYPE_U8;
    return node_read_as(tensor->value, offset / dtype_size(dtype), size / dtype_size(dtype),
                        (View){data, dtype}, error);
}

void model_node_init(ModelNode *node, const char *name, cJSON *metadata)
{
    *node =
        (ModelNode){.model.file = {.path = name, .fd = -1, .compute = compute_bytes, .metadata = metadata},
                    .essential = cJSON_CreateObject()};
}

bool model_node_add(ModelNode *node, const char *name, const Tensor *like, Dtype dtype, const Node *value,
                    Error *error)
{
    TensorFile *file = &node->model.file;
    assert(!node->indexed);
    ARRAY_GROW(file->tensors, file->count);
    Tensor *tensor = &file->tensors[file->count++];
    *tensor = (Tensor){.name = name, .dtype = dtype, .rank = like->rank, .value = value};
    memcpy(tensor->shape, like->shape, sizeof tensor->shape);
    if (!tensor_measure(tensor))
        return fail(error, "%.200s is too large as %s", name, dtype_name(dtype));
    assert(value->count == (dtype_is_computable(dtype) ? tensor->elements : tensor->bytes));
    file->size += tensor->bytes;
    return true;
}

void model_node_clear(ModelNode *node)
{
    TensorFile *file = &node->model.file;
    free(file->tensors);
    file->tensors = NULL;
    file->size = file->count = 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const Tensor *)a)->name, ((const Tensor *)b)->name);
}

/* Flattening or renaming can make two names one. */
static bool sort_tensors(Tensor *tensors, size_t count, Error *error)
{
    sort_unless_sorted(tensors, count, sizeof *tensors, compare_names);
    for (size_t i = 1; i < count; i++)
        if (compare_names(&tensors[i - 1], &tensors[i]) == 0)
            return fail(error, "the result would have two tensors called %.200s", tensors[i].name);
    return true;
}

bool model_node_index(ModelNode *node, Error *error)
{
    Model *model = &node->model;
    if (node->indexed)
        return true;
    if (!sort_tensors(model->file.tensors, model->file.count, error))
        return false;
    if (!node->like || !model_index_like(model, node->like))
        model_index(model);
    node->indexed = true;
    return true;
}

Tensor *model_node_tensor(ModelNode *node, const ModelTensor *entry)
{
    return &node->model.file.tensors[entry->tensor - node->model.file.tensors];
}

Tensor *model_node_stored_tensors(const ModelNode *node, bool as_folder, Graph *graph, size_t *count,
                                  Allowed allowed, Error *error)
{
    *count = node->model.file.count;
    return spelling_write_back(&(WriteBack){&node->model.spelling, as_folder, graph, allowed},
                               node->model.file.tensors, count, error);
}

bool model_node_adopt_names(ModelNode *node, Graph *graph, Allowed allowed, Error *error)
{
    ModelSpelling *spelling = &node->model.spelling;
    FileNames names = spelling->names;
    if (names == NAMES_AS_READ || (names == NAMES_NATIVE && spelling->from_folder))
        return true;
    TensorFile written = {0};
    if (!(written.tensors = model_node_stored_tensors(node, false, graph, &written.count, allowed, error)))
        return false;
    const ModelSpelling *of_folder =
        spelling->from_folder ? arena_copy(&written.arena, spelling, sizeof *spelling) : spelling->of_folder;
    spelling_read(spelling, &written, spelling->family, &(size_t){0});
    spelling->names = names;
    spelling->of_folder = of_folder;
    arena_adopt(&node->model.file.arena, &written.arena);
    node->like = NULL;
    node->indexed = false;
    return true;
}

void model_node_free(ModelNode *node)
{
    TensorFile *file = &node->model.file;
    model_node_clear(node);
    cJSON_Delete(file->metadata);
    cJSON_Delete(node->essential);
    lines_free(&file->warnings);
    arena_free(&file->arena);
    graph_free(&node->model.graph);
}

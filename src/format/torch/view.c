/* A tensor is a view of a storage: an offset, sizes and strides, none of which can be trusted. */
#include "format/torch/contents.h"
#include "format/torch/names.h"

enum {
    ARGUMENT_STORAGE,
    ARGUMENT_OFFSET,
    ARGUMENT_SIZES,
    ARGUMENT_STRIDES,
    ARGUMENT_DTYPE = 6
};

bool storage_is_valid(Value storage)
{
    return storage.kind == VALUE_STORAGE && storage.length > STORAGE_COUNT &&
           value_is_text(storage.items[STORAGE_TAG], "storage") &&
           storage.items[STORAGE_CLASS].kind == VALUE_GLOBAL && storage.items[STORAGE_KEY].kind == VALUE_TEXT;
}

static bool read_size(Value value, uint64_t *size)
{
    *size = (uint64_t)value.integer;
    return value.kind == VALUE_INTEGER && value.integer >= 0;
}

static bool read_sizes(Value list, unsigned rank, uint64_t *sizes)
{
    if (*value_maker(list) && list.object->arguments.kind == VALUE_TUPLE &&
        list.object->arguments.length == 1)
        list = list.object->arguments.items[0]; /* a torch.Size */
    bool ok = list.kind == VALUE_TUPLE && list.length == rank;
    for (unsigned axis = 0; ok && axis < rank; axis++)
        ok = read_size(list.items[axis], &sizes[axis]);
    return ok;
}

/* The bytes from the storage's start to the view's end; UINT64_MAX if that overflows. */
static uint64_t reach_of(const Tensor *tensor, uint64_t first, const uint64_t *strides)
{
    uint64_t reach = first + 1, step;
    for (unsigned axis = 0; axis < tensor->rank; axis++)
        if (__builtin_mul_overflow(tensor->shape[axis] - 1, strides[axis], &step) ||
            __builtin_add_overflow(reach, step, &reach))
            return UINT64_MAX;
    return __builtin_mul_overflow(reach, dtype_size(tensor->dtype), &reach) ? UINT64_MAX : reach;
}

static bool is_contiguous(const Tensor *tensor, const uint64_t *strides)
{
    uint64_t expected = 1;
    for (unsigned axis = tensor->rank; axis-- > 0; expected *= tensor->shape[axis])
        if (tensor->shape[axis] > 1 && strides[axis] != expected)
            return false;
    return true;
}

bool torch_read_view(Value call, const Storages *storages, Arena *arena, Tensor *tensor, Error *error)
{
    Value tuple = call.object->arguments;
    if (tuple.kind != VALUE_TUPLE || tuple.length <= ARGUMENT_STRIDES || !storage_is_valid(tuple.items[0]))
        return fail(error, "damaged: it has no storage");
    const Value *arguments = tuple.items, storage = arguments[ARGUMENT_STORAGE];
    if (storage.length > STORAGE_VIEW && storage.items[STORAGE_VIEW].kind != VALUE_NONE)
        return fail(error, "it is a view from before PyTorch 0.4; load and save the file with a later one");
    bool typed = tuple.length > ARGUMENT_DTYPE && arguments[ARGUMENT_DTYPE].kind == VALUE_GLOBAL;
    const char *type = (typed ? arguments[ARGUMENT_DTYPE] : storage.items[STORAGE_CLASS]).text;
    if (!torch_dtype_of(type, &tensor->dtype))
        return fail(error, "its type, %.80s, cannot be read", type);

    uint64_t first, strides[MAX_RANK] = {0}, size;
    tensor->rank = arguments[ARGUMENT_STRIDES].length;
    if (tensor->rank > MAX_RANK)
        return fail(error, "%u dimensions, over the limit of %d", tensor->rank, MAX_RANK);
    if (!read_size(arguments[ARGUMENT_OFFSET], &first) ||
        !read_sizes(arguments[ARGUMENT_SIZES], tensor->rank, tensor->shape) ||
        !read_sizes(arguments[ARGUMENT_STRIDES], tensor->rank, strides) || !tensor_measure(tensor))
        return fail(error, "damaged: its shape is impossible");
    if (!storages->locate(storages->context, storage.items[STORAGE_KEY], &tensor->offset, &size, error))
        return false;
    if (tensor->elements == 0)
        return true;
    if (reach_of(tensor, first, strides) > size)
        return fail(error, "damaged: it is out of range of its storage");
    tensor->offset += first * dtype_size(tensor->dtype);
    return is_contiguous(tensor, strides) || (tensor->strides = arena_copy(arena, strides, sizeof strides)) ||
           fail_memory(error);
}

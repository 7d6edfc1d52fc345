/* Walks a pickle's objects, and makes the file's tensors and metadata of them. */
#include "format/torch/internal.h"

#include "base/array.h"
#include "base/text.h"
#include "base/unicode.h"
#include "format/safetensors/safetensors.h"
#include "format/torch/optimizer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A tensor is a view of a storage: an offset, sizes and strides, none of which can be trusted. */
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

/* PyTorch can leave a negation or conjugation pending, and then stores it after the other arguments. */
static bool has_pending_sign(Value tuple)
{
    for (size_t i = ARGUMENT_DTYPE; i < tuple.length; i++)
        for (const char *const *key = LIST("neg", "conj"); *key; key++)
            if (value_get(tuple.items[i], *key).kind == VALUE_INTEGER &&
                value_get(tuple.items[i], *key).integer)
                return true;
    return false;
}

/* Makes a tensor, but for its name, of a call to REBUILD_PREFIX "tensor". */
static bool read_view(Value call, const Storages *storages, Arena *arena, Tensor *tensor, Error *error)
{
    Value tuple = call.object->arguments;
    if (tuple.kind != VALUE_TUPLE || tuple.length <= ARGUMENT_STRIDES || !storage_is_valid(tuple.items[0]))
        return fail(error, "damaged: it has no storage");
    const Value *arguments = tuple.items, storage = arguments[ARGUMENT_STORAGE];
    if (storage.length > STORAGE_VIEW && storage.items[STORAGE_VIEW].kind != VALUE_NONE)
        return fail(error, "it is a view from before PyTorch 0.4; load and save the file with a later one");
    if (has_pending_sign(tuple))
        return fail(error, "it is stored with a sign change pending; save its .clone() with PyTorch");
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
    if (!is_contiguous(tensor, strides))
        tensor->strides = arena_copy(arena, strides, sizeof strides);
    return true;
}

/* Shared objects let a small pickle stand for an endless tree, and views a small file for endless weights. */
enum {
    MAX_DEPTH = 64,
    MAX_VISITS = 16 << 20,
    MAX_NAME = 1024,
    MAX_TEXT = 32 << 20,
    MAX_METADATA_ENTRIES = 4096,
    MAX_SHARING = 64,
    NAMED_GLOBALS = 20
};

typedef struct {
    TensorFile *file;
    const Storages *storages; /* NULL to count the tensors only */
    Tensor *tensors;
    size_t count, visits, text_bytes;
    uint64_t bytes;
    int depth, keys;
    bool in_module;
    char name[MAX_NAME + 1]; /* the keys that lead here, between dots */
    size_t length;
    Error *error;
} PickleWalk;

static bool visit(PickleWalk *walk, Value value);

/* With a NUL as the JSON reader holds it. */
static char *copy_text(Arena *arena, const char *text, size_t length)
{
    char *copy = arena_alloc(arena, length + 1, memchr(text, 0, length) ? 2 : 1), *end = copy;
    for (size_t i = 0; i < length; i++)
        end = text[i] ? mempcpy(end, text + i, 1) : stpcpy(end, "\xC0\x80");
    return copy;
}

static bool add_tensor(PickleWalk *walk, Value call)
{
    if (!walk->storages)
        return ++walk->count;
    if (walk->count == MAX_TENSORS || (walk->text_bytes += walk->length) > MAX_TEXT)
        return fail(walk->error, "over the limit of 200,000 tensors, or of 32 MiB of names");
    walk->name[walk->length] = '\0';
    Tensor tensor = {.name =
                         walk->length ? copy_text(&walk->file->arena, walk->name, walk->length) : "tensor"};
    if (!utf8_is_valid(walk->name) || strcmp(tensor.name, SAFETENSORS_METADATA_KEY) == 0)
        return fail(walk->error, "damaged: %.200s cannot be a tensor's name", tensor.name);
    if (!starts_with(value_maker(call), REBUILD_PREFIX "tensor"))
        return fail(walk->error, "%.200s is quantised, sparse or without data (%.80s), which cannot be read",
                    tensor.name, value_maker(call));
    if (!read_view(call, walk->storages, &walk->file->arena, &tensor, walk->error))
        return fail_within(walk->error, "tensor %.200s", tensor.name);
    ARRAY_GROW(walk->tensors, walk->count);
    walk->tensors[walk->count++] = tensor;
    walk->file->nested |= walk->keys != 1 && !walk->in_module;
    return (walk->bytes += tensor.bytes) / MAX_SHARING <= walk->file->size + MAX_TEXT / MAX_SHARING ||
           fail(walk->error, "its views are over the limit of %d times the file's size", MAX_SHARING);
}

/* NOLINTBEGIN(misc-no-recursion): MAX_DEPTH bounds it */

/* A whole module's names come out as its state_dict() has them. */
static bool visit_under(PickleWalk *walk, Value key, Value value)
{
    if (value.kind != VALUE_OBJECT && value.kind != VALUE_TUPLE)
        return true;
    if (value_is_text(key, "_parameters") || value_is_text(key, "_buffers") ||
        value_is_text(key, "_modules")) {
        walk->in_module |= walk->keys == 0;
        return visit(walk, value);
    }
    /* Unlike beside "state_dict", the rest stays, since it may be the optimizer that pruning needs. */
    if (walk->depth == 1 && value_is_text(key, "model_state_dict") && value.kind == VALUE_OBJECT &&
        value.object->mapping)
        return visit(walk, value);
    Label number = {"?"};
    if (key.kind == VALUE_INTEGER)
        snprintf(number.text, sizeof number.text, "%" PRId64, key.integer);
    if (key.kind != VALUE_TEXT && key.kind != VALUE_GLOBAL)
        key = (Value){VALUE_TEXT, (uint32_t)strlen(number.text), .text = number.text};
    size_t before = walk->length;
    if (before + 1 + key.length > MAX_NAME)
        return fail(walk->error, "a name is over the limit of %d bytes", MAX_NAME);
    walk->name[before] = '.';
    walk->length =
        (size_t)((char *)mempcpy(walk->name + before + (before > 0), key.text, key.length) - walk->name);
    walk->keys++;
    bool ok = visit(walk, value);
    walk->keys--;
    walk->length = before;
    return ok;
}

static bool spend(PickleWalk *walk, size_t visits)
{
    return (walk->visits += visits + 1) <= MAX_VISITS ||
           fail(walk->error, "its pickle is over the limit of 16 million values");
}

static bool visit_items(PickleWalk *walk, const Value *items, uint32_t count, bool pairs)
{
    bool ok = spend(walk, count);
    for (uint32_t i = 0; ok && i < count; i += 1 + pairs)
        ok = visit_under(walk, pairs ? items[i] : (Value){VALUE_INTEGER, .integer = i}, items[i + pairs]);
    return ok;
}

static Value argument(Value call, uint32_t index)
{
    Value arguments = call.object->arguments;
    return arguments.kind == VALUE_TUPLE && index < arguments.length ? arguments.items[index] : (Value){0};
}

/* Python 2 gives an OrderedDict its items as a list of pairs. */
static bool visit_pairs(PickleWalk *walk, Value list)
{
    bool ok = list.kind != VALUE_OBJECT || spend(walk, list.object->count);
    for (uint32_t i = 0; ok && list.kind == VALUE_OBJECT && i < list.object->count; i++) {
        Value pair = list.object->items[i];
        if (pair.kind == VALUE_OBJECT && pair.object->count == 2)
            pair = (Value){VALUE_TUPLE, 2, .items = pair.object->items};
        ok = pair.kind != VALUE_TUPLE || pair.length != 2 || visit_under(walk, pair.items[0], pair.items[1]);
    }
    return ok;
}

static bool visit_object(PickleWalk *walk, Value value)
{
    const Object *object = value.object;
    const char *maker = value_maker(value);
    if (starts_with(maker, REBUILD_PREFIX "parameter"))
        return visit(walk, argument(value, 0));
    if (starts_with(maker, "torch._tensor._rebuild_from_type")) {
        Object inner = {.callable = argument(value, 0), .arguments = argument(value, 2)};
        return visit(walk, (Value){VALUE_OBJECT, .object = &inner});
    }
    if (starts_with(maker, REBUILD_PREFIX))
        return add_tensor(walk, value);
    return (strcmp(maker, ORDERED_DICT) == 0 ? visit_pairs(walk, argument(value, 0))
                                             : visit(walk, object->arguments)) &&
           visit_items(walk, object->items, object->count, object->mapping) && visit(walk, object->state);
}

static bool visit(PickleWalk *walk, Value value)
{
    if (value.kind != VALUE_TUPLE && (value.kind != VALUE_OBJECT || value.object->entered))
        return true;
    if (++walk->depth > MAX_DEPTH)
        return fail(walk->error, "its pickle is over the limit of %d levels", MAX_DEPTH);
    bool ok;
    if (value.kind == VALUE_TUPLE) {
        ok = visit_items(walk, value.items, value.length, false);
    } else {
        value.object->entered = true;
        ok = spend(walk, 0) && visit_object(walk, value);
        value.object->entered = false;
    }
    walk->depth--;
    return ok;
}

/* NOLINTEND(misc-no-recursion) */

/* Text and numbers, such as a trainer's epoch. */
static bool read_metadata(PickleWalk *walk, Value mapping)
{
    const Object *object = mapping.kind == VALUE_OBJECT && mapping.object->mapping ? mapping.object : NULL;
    Arena *arena = &walk->file->arena;
    for (uint32_t i = 0, kept = 0; object && i < object->count; i += 2) {
        Value key = object->items[i], value = object->items[i + 1];
        if (key.kind != VALUE_TEXT || value.kind < VALUE_INTEGER || value.kind > VALUE_TEXT)
            continue;
        if (kept++ == MAX_METADATA_ENTRIES) {
            lines_add(&walk->file->warnings, "%s: only the first %d entries of its metadata are read",
                      walk->file->path, MAX_METADATA_ENTRIES);
            break;
        }
        if ((walk->text_bytes += (size_t)key.length + value.length) > MAX_TEXT)
            return fail(walk->error, "its metadata is over the limit of 32 MiB");
        const char *name = copy_text(arena, key.text, key.length);
        const char *text = value.kind == VALUE_TEXT ? copy_text(arena, value.text, value.length)
                           : value.kind == VALUE_REAL
                               ? arena_printf(arena, "%s", format_exact(value.real).text)
                               : arena_printf(arena, "%" PRId64, value.integer);
        cJSON_AddStringToObject(walk->file->metadata, name, text);
    }
    return true;
}

static void warn_of_globals(TensorFile *file, const Object *globals)
{
    Lines unknown = {0};
    for (uint32_t i = 0; i < globals->count && unknown.count <= NAMED_GLOBALS; i++) {
        Excerpt name = text_excerpt(globals->items[i].text, 120);
        if (!torch_global_is_usual(name.text) && !lines_contain(&unknown, name.text))
            lines_add(&unknown, "%s", name.text);
    }
    char names[NAMED_GLOBALS * 128] = "";
    for (size_t i = 0; i < unknown.count; i++)
        append(names, sizeof names, "%s%s", i ? ", " : "", i < NAMED_GLOBALS ? unknown.items[i] : "and more");
    if (unknown.count)
        lines_add(&file->warnings, "%s: its pickle refers to %s; sdbench runs nothing, but torch.load may",
                  file->path, names);
    lines_free(&unknown);
}

/* What a trainer keeps beside its "state_dict" is no part of the model, and must not keep it from opening. */
static void warn_of_extras(TensorFile *file, const Object *root)
{
    Error ignored;
    PickleWalk walk = {.error = &ignored};
    char keys[200] = "";
    for (uint32_t i = 0; i < root->count; i += 2) {
        size_t before = walk.count;
        Value key = root->items[i];
        if (!value_is_text(key, STATE_DICT_KEY) && !visit(&walk, root->items[i + 1]))
            break;
        if (walk.count > before && key.kind == VALUE_TEXT)
            append(keys, sizeof keys, "%s%.*s", *keys ? ", " : "", (int)MIN(key.length, 40), key.text);
    }
    if (walk.count)
        lines_add(&file->warnings, "%s: %zu tensor%s outside its state_dict, and left out (%s)", file->path,
                  walk.count, walk.count == 1 ? " is" : "s are", keys);
}

/* Lightning lists its optimizers beside the model. The first is kept if pruning can use it, but its tensors
 * are none of the file's. */
static void read_lightnings_optimizer(TensorFile *file, Value root, const Storages *storages)
{
    Value list = value_get(root, "optimizer_states");
    if (list.kind != VALUE_OBJECT || !list.object->count)
        return;
    Error ignored;
    TensorFile state = {.size = file->size};
    PickleWalk walk = {.file = &state, .storages = storages, .error = &ignored};
    if (visit(&walk, list.object->items[0]) &&
        tensor_file_take_tensors(&state, walk.tensors, walk.count, &ignored))
        torch_read_optimizer(&state, list.object->items[0]);
    if (state.optimizer && optimizer_has_hessian(&state)) {
        file->optimizer = state.optimizer;
        arena_adopt(&file->arena, &state.arena);
    }
    arena_free(&state.arena);
    free(walk.tensors);
}

bool torch_read_contents(TensorFile *file, const Pickle *pickle, Value root, const Storages *storages,
                         Error *error)
{
    PickleWalk walk = {.file = file, .storages = storages, .error = error};
    Value state_dict = value_get(root, STATE_DICT_KEY);
    bool wrapped =
        state_dict.kind == VALUE_OBJECT && (state_dict.object->count || state_dict.object->arguments.length);
    bool ok = visit(&walk, wrapped ? state_dict : root) && read_metadata(&walk, root) &&
              (root.kind != VALUE_OBJECT ||
               read_metadata(&walk, value_get(root.object->state, METADATA_ATTRIBUTE))) &&
              tensor_file_take_tensors(file, walk.tensors, walk.count, error);
    free(walk.tensors);
    if (ok && wrapped) {
        read_lightnings_optimizer(file, root, storages);
        warn_of_extras(file, root.object);
    } else if (ok) {
        torch_read_optimizer(file, root);
    }
    warn_of_globals(file, &pickle->globals);
    return ok;
}

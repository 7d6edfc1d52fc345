/* Counts tensors by the types in which they are stored. */
#include "model/quantised.h"

#include <stdlib.h>
#include <string.h>

static uint64_t stored_bytes(const Tensor *tensor)
{
    const QuantisedLayer *layer = quantised_layer(tensor);
    uint64_t bytes = layer ? 0 : tensor->bytes;
    for (size_t i = 0; layer && i < layer->count; i++)
        bytes += layer->stored[i]->bytes;
    return bytes;
}

static int compare_most_first(const void *a, const void *b)
{
    const struct StoredType *first = a, *second = b;
    if (first->bytes != second->bytes)
        return first->bytes > second->bytes ? -1 : 1;
    return strcmp(first->name.text, second->name.text);
}

void type_mix_of(TypeMix *mix, const Tensor *tensors, size_t count)
{
    *mix = (TypeMix){0};
    struct StoredType *places[COUNT_OF(mix->items)] = {0};
    for (const Tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        size_t index =
            tensor->packing ? (size_t)DTYPE_COUNT + tensor->packing->encoding->kind : tensor->dtype;
        if (!places[index])
            *(places[index] = &mix->items[mix->count++]) =
                (struct StoredType){tensor_type_label(tensor), .is_quantised = tensor->packing != NULL};
        places[index]->tensors++;
        places[index]->values += tensor->elements;
        places[index]->bytes += stored_bytes(tensor);
    }
    qsort(mix->items, mix->count, sizeof *mix->items, compare_most_first);
}

cJSON *type_mix_json(const Tensor *tensors, size_t count)
{
    TypeMix mix;
    type_mix_of(&mix, tensors, count);
    cJSON *json = cJSON_CreateObject();
    for (const struct StoredType *type = mix.items; type < mix.items + mix.count; type++) {
        cJSON *item = cJSON_AddObjectToObject(json, type->name.text);
        json_add_number(item, "tensors", (double)type->tensors);
        json_add_number(item, "values", (double)type->values);
        json_add_number(item, "bytes", (double)type->bytes);
    }
    return json;
}

Label type_mix_main(const Tensor *tensors, size_t count)
{
    TypeMix mix;
    type_mix_of(&mix, tensors, count);
    for (size_t i = 0; i < mix.count; i++)
        if (mix.items[i].is_quantised)
            return mix.items[i].name;
    return mix.items[0].name;
}

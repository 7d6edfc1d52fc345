#include "ui/tensors/order.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const Entry *entry_of(const TensorOrder *order, size_t index)
{
    return &tensor_data_model((const TensorData *)order->chore.source, order->wish.model)->entries[index];
}

/* Names ascend, and so do the two columns whose least is the most notable. Unknown figures come last. */
static int compare(const void *a, const void *b, void *context)
{
    const TensorOrder *order = context;
    const Placed *first = a, *second = b;
    double x = first->value, y = second->value;
    if (isnan(x) != isnan(y))
        return isnan(x) ? 1 : -1;
    int sign = (x < y) - (x > y);
    sign = order->wish.sorted == COLUMN_COSINE || order->wish.sorted == COLUMN_MIN ? -sign : sign;
    sign = sign ? sign : strverscmp(entry_of(order, first->entry)->key, entry_of(order, second->entry)->key);
    return order->wish.reversed ? -sign : sign;
}

static bool passes(const TensorData *data, const OrderWish *wish, const Entry *entry, int block)
{
    if (wish->block != NO_BLOCK && block != wish->block)
        return false;
    if (!*wish->filter)
        return true;
    char text[1024] = "";
    append(text, sizeof text, "%s %s %s %s", block == NO_BLOCK ? "" : data->blocks.items[block].name,
           dtype_name(entry->tensor->dtype), tensor_shape_label(entry->tensor).text, entry->key);
    return has_all_words(text, wish->filter);
}

static bool run(Chore *chore, Error *error)
{
    TensorOrder *order = (TensorOrder *)chore;
    const TensorData *data = (const TensorData *)chore->source;
    const OrderWish *wish = &order->wish;
    const Model *model = tensor_data_model(data, wish->model);
    if (!(order->items = calloc(model->count + 1, sizeof *order->items)))
        return fail_memory(error);
    for (size_t i = 0; i < model->count; i++) {
        if (!progress_check(&chore->progress, error))
            return false;
        if (passes(data, wish, &model->entries[i], data->assigned[wish->model][i]))
            order->items[order->count++] = (Placed){
                i, wish->sorted == COLUMN_NAME ? 0 : tensor_row(data, wish->model, i).values[wish->sorted]};
    }
    qsort_r(order->items, order->count, sizeof *order->items, compare, order);
    return true;
}

static void destroy(Chore *chore)
{
    free(((TensorOrder *)chore)->items);
}

TensorOrder *tensor_order_start(Chores *chores, TensorData *data, const OrderWish *wish)
{
    TensorOrder *order = calloc(1, sizeof *order);
    if (!order)
        return NULL;
    *order = (TensorOrder){.chore = {.run = run, .destroy = destroy, .source = &data->surveyor.chore},
                           .wish = *wish};
    chore_start(chores, &order->chore);
    return order;
}

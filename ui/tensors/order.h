/* Which of a model's tensors the table lists, and in what order. There may be very many, so it is a chore. */
#pragma once

#include "ui/tensors/rows.h"

typedef struct {
    int model;
    int block; /* NO_BLOCK for all */
    char filter[256];
    Column sorted;
    bool reversed;
} OrderWish;

typedef struct {
    size_t entry;
    double value; /* in the sorted column */
} Placed;

typedef struct {
    Chore chore;
    OrderWish wish;
    Placed *items; /* these two are readable once it is over */
    size_t count;
} TensorOrder;

/* The data is ready. NULL when memory runs out. */
TensorOrder *tensor_order_start(Chores *chores, TensorData *data, const OrderWish *wish);

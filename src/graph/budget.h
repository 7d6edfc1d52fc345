/* The memory that workers share for tensors too large for their own buffers. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t returned;
    size_t limit, used;
    _Atomic unsigned waiting;
} Budget;

#define BUDGET_OF(bytes) ((Budget){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, (bytes), 0, 0})

/* Waits until the bytes are free. A request above the limit waits until it is alone. */
void budget_take(Budget *budget, size_t bytes);
void budget_return(Budget *budget, size_t bytes);
bool budget_is_wanted(const Budget *budget);

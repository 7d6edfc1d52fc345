#include "graph/budget.h"

void budget_take(Budget *budget, size_t bytes)
{
    pthread_mutex_lock(&budget->lock);
    budget->waiting++;
    while (budget->used > 0 && budget->used + bytes > budget->limit)
        pthread_cond_wait(&budget->returned, &budget->lock);
    budget->waiting--;
    budget->used += bytes;
    pthread_mutex_unlock(&budget->lock);
}

void budget_return(Budget *budget, size_t bytes)
{
    pthread_mutex_lock(&budget->lock);
    budget->used -= bytes;
    pthread_cond_broadcast(&budget->returned);
    pthread_mutex_unlock(&budget->lock);
}

bool budget_is_wanted(const Budget *budget)
{
    return budget->waiting > 0;
}

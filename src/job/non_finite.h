/* What a job says of the NaNs and infinities that it wrote. */
#pragma once

#include "ops/plan.h"

/* Adds the sink's tallies to `sum`, and warns of them. */
void non_finite_report(const Sink *sink, Tally *sum, Lines *warnings);

/* Fails if a value overflowed, and the plan refuses that. */
bool non_finite_check(const Plan *plan, Error *error);

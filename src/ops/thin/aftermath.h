/* How far a written LoRA's Δ is from its input's, found by reading it back. */
#pragma once

#include "ops/plan.h"

/* For the plan's one output, whose tensors have the names and shapes that they had. */
bool aftermath_request(const Lora *lora, Plan *plan, Error *error);

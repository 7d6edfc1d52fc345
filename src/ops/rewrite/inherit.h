/* The metadata that a rewritten LoRA takes from its inputs. Private to this folder. */
#pragma once

#include "ops/lora/stack.h"
#include "ops/rewrite/writer.h"

/* Adds the plan's sink. */
bool inherit_sink(const Manuscript *manuscript, const Stack *stack, const Settings *settings, Plan *plan,
                  Error *error);

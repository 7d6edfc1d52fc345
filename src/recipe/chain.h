/* A recipe as a model: recipe files among its inputs become earlier steps, and its steps become a plan's. */
#pragma once

#include "ops/plan.h"
#include "recipe/recipe.h"

/* Turns the inputs that are recipe files into earlier steps, each step once, and in every step expands LoRA
 * tags and inlines text files. The steps that the recipe had keep their order, but may get other numbers. */
bool recipe_expand(Recipe *recipe, Allowed allowed, Error *error);

/* Adds the last step of an expanded recipe to the plan, after those that it needs. The recipe has no sweep.
 */
Step *recipe_build(const Recipe *recipe, Plan *plan, bool written, Error *error);

/* The same, and gives each of the recipe's steps as it is built, the last too. One that is not needed is
 * NULL. */
Step *recipe_build_steps(const Recipe *recipe, Plan *plan, bool written, Step *built[MAX_STEPS],
                         Error *error);

/* A model file, or the result of a recipe file. The latter holds true values only after plan_analyse(). */
const Model *recipe_open_model(Plan *plan, const char *path, Error *error);

/* The commands that the workbench shows for a chain. */
#include "base/memory.h"
#include "recipe/command_line.h"

#include "unit.h"

/* `options` are names and values in turn. */
static RecipeStep step_of(const Operation *operation, const char *const *operands, const char *const *options)
{
    RecipeStep step = {.operation = operation, .settings = {.tables = operation->tables}};
    for (; *operands; operands++)
        settings_add_operand(&step.settings, *operands);
    for (; *options; options += 2)
        assert_true(settings_set(&step.settings, options[0], options[1], &(Error){0}));
    return step;
}

TEST(each_step_is_a_command_and_the_last_has_the_sweeps)
{
    RecipeStep last = step_of(&apply_operation, LIST("step 3", "x", "y"),
                              LIST("strength", "1", "strength", "2", "allow", "partial", "sweep", "seed=1,2",
                                   "output", "o{}{}.pt"));
    Recipe recipe = {.operation = last.operation, .settings = last.settings};
    RecipeStep file = step_of(&convert_operation, LIST("a"), LIST("dtype", "keep"));
    file.stands_for = (Fingerprint){"0", "0"};
    file.label = xstrdup("gone");
    recipe_add_step(&recipe, file);
    recipe_add_step(&recipe, step_of(&convert_operation, LIST("unused"), LIST(NULL)));
    recipe_add_step(&recipe,
                    step_of(&merge_operation, LIST("b", "c"), LIST("vae", "step 1", "sweep", "alpha=0,1")));

    Lines lines = {0};
    command_line_of(&recipe, 200, &lines);
    assert_int_equal(lines.count, 3);
    assert_string_equal(lines.items[0],
                        "sdbench convert a --dtype keep --allow partial -o 'o{}{}-step1.safetensors' &&");
    assert_string_equal(
        lines.items[1],
        "sdbench merge b c --vae 'o{}{}-step1.safetensors' --allow partial -o 'o{}{}-step2.json' &&");
    /* To this command the first step is a file, so the merge is its step 1. */
    assert_string_equal(
        lines.items[2],
        "sdbench lora apply 'o{}{}-step2.json' x y --sweep step1:alpha=0,1 --strength 1 --strength 2 "
        "--allow partial --sweep seed=1,2 -o 'o{}{}.pt'");
    lines_free(&lines);
    recipe_free(&recipe);
}

RUN_TESTS(cmocka_unit_test(each_step_is_a_command_and_the_last_has_the_sweeps))

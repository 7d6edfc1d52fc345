/* Edits of the workbench's steps, which need no terminal. Each is checked on the formula that the composed
 * recipe spells out. */
#include "base/random.h"
#include "ui/core/step_editor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "unit.h"

typedef struct {
    char text[4096];
} FormulaText;

static StepEditor editor;

static void put(Place place, const char *const *inputs)
{
    Lines lines = {0};
    Error error;
    while (*inputs)
        lines_add(&lines, "%s", *inputs++);
    assert_true(step_editor_put(&editor, place, &lines, &error));
    lines_free(&lines);
}

static void start(void)
{
    step_editor_free(&editor);
    memset(&editor, 0, sizeof editor);
    step_editor_init(&editor);
    put(PLACE_A, LIST("a"));
    put(PLACE_B, LIST("b"));
    step_editor_forget_history(&editor);
}

/* Such as "mix(merge(a b 0.5) c 1 1)", with a star on a step that stands for a file. */
static FormulaText formula(void)
{
    static FormulaText of_step[MAX_STEPS];
    Recipe recipe;
    Error error;
    bool complete = step_editor_compose(&editor, &recipe, NULL, &error);
    for (size_t i = 0; complete && i <= recipe.step_count; i++) {
        RecipeStep step = recipe_step_at(&recipe, i);
        char *text = of_step[i].text;
        size_t size = sizeof of_step->text, earlier;
        snprintf(text, size, "%s%s(", step.operation->name, *step.stands_for.text ? "*" : "");
        for (size_t k = 0; k < step.settings.operands.count; k++) {
            const char *input = step.settings.operands.items[k];
            bool is_step = step_is_referenced(input, i, &earlier);
            assert_true(is_step || !starts_with(input, "step"));
            append(text, size, "%s%s", k ? " " : "", is_step ? of_step[earlier].text : input);
        }
        for (size_t k = 0; k < step.settings.count; k++)
            if (step.settings.items[k].option->type != OPTION_CHOICE)
                append(text, size, " %s", step.settings.items[k].text);
        append(text, size, ")");
    }
    FormulaText result = complete ? of_step[recipe.step_count] : (FormulaText){"incomplete"};
    recipe_free(&recipe);
    return result;
}

static void set_flat(int curve, double value)
{
    Blocks blocks;
    double values[MAX_BLOCKS];
    step_blocks(&editor.list, editor.list.selected, &editor.known, &blocks);
    for (int i = 0; i < blocks.count; i++)
        values[i] = value;
    step_set_curve(step_editor_selected(&editor), curve, &blocks, values, "", true);
}

static void swap(size_t first)
{
    Error error;
    assert_true(step_list_swap(&editor.list, first, &error));
}

TEST(steps_go_on_top_but_below_a_final_conversion)
{
    start();
    put(PLACE_NEW_CONVERSION, LIST(NULL));
    put(PLACE_NEW_MIX, LIST("c", "d"));
    put(PLACE_NEW_LORAS, LIST("x"));
    assert_string_equal(formula().text, "convert(lora apply(mix(merge(a b 0.5) c d 1 1 1) x 1))");
}

TEST(moving_and_removing_keep_the_chain_whole)
{
    start();
    put(PLACE_NEW_MERGE, LIST("c"));
    set_flat(0, 0.25);
    put(PLACE_NEW_LORAS, LIST("x"));
    swap(0);
    assert_string_equal(formula().text, "lora apply(merge(merge(a c 0.25) b 0.5) x 1)");
    swap(1);
    assert_string_equal(formula().text, "merge(lora apply(merge(a c 0.25) x 1) b 0.5)");
    editor.list.selected = 0;
    step_list_remove(&editor.list);
    assert_string_equal(formula().text, "merge(lora apply(a x 1) b 0.5)");
}

TEST(branches_keep_their_inputs_and_unused_steps_are_left_out)
{
    start();
    put(PLACE_NEW_MERGE, LIST("d"));
    put(PLACE_A, LIST("c"));
    assert_string_equal(formula().text, "merge(c d 0.5)");
    put(PLACE_NEW_MERGE, LIST("step 1"));
    swap(0);
    assert_string_equal(formula().text, "merge(merge(c d 0.5) merge(a b 0.5) 0.5)");
}

TEST(a_lora_takes_its_strength_and_weights_along)
{
    start();
    put(PLACE_NEW_LORAS, LIST("x", "y", "z"));
    EditedStep *step = step_editor_selected(&editor);
    Error error;
    for (int i = 0; i < 3; i++) {
        assert_true(settings_set_nth(&step->settings, "strength", (size_t)i, LIST("7", "8", "9")[i], &error));
        set_flat(i, (i + 1) / 4.0);
    }
    step->active = 1;
    step_remove_active(step);
    assert_string_equal(formula().text, "lora apply(merge(a b 0.5) x z 7 9 0.25 0.75)");
}

TEST(a_step_stands_for_its_file_until_it_or_an_earlier_one_changes)
{
    start();
    put(PLACE_NEW_MERGE, LIST("c"));
    put(PLACE_NEW_CONVERSION, LIST(NULL));
    for (size_t i = 0; i < 2; i++)
        stpcpy(editor.list.items[i].written.fingerprint.text, "f");
    step_list_settle(&editor.list);
    editor.list.selected = 1;
    set_flat(0, 0.25);
    assert_string_equal(formula().text, "convert(merge(merge*(a b 0.5) c 0.25))");
    step_list_settle(&editor.list);
    editor.list.selected = 0;
    set_flat(0, 1);
    assert_string_equal(formula().text, "convert(merge(merge(a b 1) c 0.25))");
}

static void edit_at_random(uint64_t key)
{
    StepList *list = &editor.list;
    list->selected = random_bits(key, 0) % list->count;
    EditedStep *step = step_editor_selected(&editor);
    uint64_t choice = random_bits(key, 1) % 8;
    Label earlier = step_reference(random_bits(key, 2) % MAX(list->selected, 1));
    if (choice < 2 && list->count < 8)
        put((Place)(PLACE_NEW_MERGE + random_bits(key, 2) % 5), LIST("m"));
    else if (choice == 2 && list->count > 1)
        step_list_remove(list);
    else if (choice < 5 && list->selected + 1 < list->count)
        swap(list->selected);
    else if (choice == 5 && step_kind(step) != STEP_CONVERT)
        put(step_kind(step) == STEP_MERGE ? PLACE_C : PLACE_B, LIST(list->selected ? earlier.text : "n"));
    else if (step_count_curves(step))
        set_flat(0, (double)(random_bits(key, 2) % 100) / 100);
}

TEST(undo_and_redo_retrace_any_edits)
{
    enum {
        EDITS = 3 * MAX_STEP_UNDO
    };
    static uint64_t seen[EDITS + 1];
    start();
    int at = 0;
    for (uint64_t i = 0; at < EDITS; i++) {
        FormulaText before = formula();
        edit_at_random(random_bits(11, i));
        if (step_editor_commit(&editor, false))
            seen[++at] = random_key(0, formula().text);
        else
            assert_string_equal(formula().text, before.text);
    }
    while (step_editor_travel(&editor, -1))
        assert_true(random_key(0, formula().text) == seen[--at] && !step_editor_commit(&editor, false));
    assert_int_equal(at, EDITS + 1 - MAX_STEP_UNDO);
    while (step_editor_travel(&editor, 1))
        assert_true(random_key(0, formula().text) == seen[++at]);
    assert_int_equal(at, EDITS);
}

RUN_TESTS(cmocka_unit_test(steps_go_on_top_but_below_a_final_conversion),
          cmocka_unit_test(moving_and_removing_keep_the_chain_whole),
          cmocka_unit_test(branches_keep_their_inputs_and_unused_steps_are_left_out),
          cmocka_unit_test(a_lora_takes_its_strength_and_weights_along),
          cmocka_unit_test(a_step_stands_for_its_file_until_it_or_an_earlier_one_changes),
          cmocka_unit_test(undo_and_redo_retrace_any_edits))

/* The figures of random chains that are edited at random, against the same chains worked out in doubles. */
#include "analysis/recipe_preview.h"
#include "base/memory.h"
#include "base/random.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "unit.h"

enum {
    FILES = MAX_MEASURED + 2,
    LAYERS = 3, /* each is a block, after BASE */
    VALUES = 2000,
    STEPS = 5
};

typedef struct {
    double layers[LAYERS][VALUES];
} Values;

typedef struct {
    const char *method;
    int input_count, inputs[MAX_TERMS]; /* a file, or FILES and more for a step */
    double alpha[LAYERS];
} ChainStep;

static char folder[] = "/tmp/sdbench-preview-XXXXXX";
static Values values[FILES + STEPS];
static uint64_t draws;

static int draw(int count)
{
    return (int)(random_bits(7, draws++) % (uint64_t)count);
}

static Label name_of_input(int input)
{
    Label name = {""};
    append(name.text, sizeof name.text, "%d.safetensors", input);
    return input < FILES ? name : step_reference((size_t)(input - FILES));
}

/* Fine-tunes of one base. */
static void write_model(int index)
{
    char header[512] = "{";
    for (int layer = 0; layer < LAYERS; layer++)
        append(header, sizeof header,
               "\"net.%d.w\":{\"dtype\":\"F32\",\"shape\":[%d],\"data_offsets\":[%d,%d]}%s", layer, VALUES,
               4 * VALUES * layer, 4 * VALUES * (layer + 1), layer + 1 < LAYERS ? "," : "}");
    FILE *file = fopen(name_of_input(index).text, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(&(uint64_t){strlen(header)}, sizeof(uint64_t), 1, file), 1);
    assert_true(fputs(header, file) >= 0);
    uint64_t key = draws++;
    for (uint64_t i = 0; i < (uint64_t)LAYERS * VALUES; i++) {
        float value = (float)(random_normal(UINT64_MAX, i) + 0.05 * random_normal(random_bits(key, 0), i));
        values[index].layers[i / VALUES][i % VALUES] = value;
        assert_int_equal(fwrite(&value, sizeof value, 1, file), 1);
    }
    assert_int_equal(fclose(file), 0);
}

/* No cache can be made under a file. */
static int write_models(void **state)
{
    (void)state;
    if (!mkdtemp(folder) || chdir(folder) != 0 || setenv("XDG_CACHE_HOME", "/dev/null", 1) != 0 ||
        setenv("XDG_CONFIG_HOME", folder, 1) != 0 || setenv("XDG_DATA_HOME", folder, 1) != 0)
        return -1;
    for (int i = 0; i < FILES; i++)
        write_model(i);
    return 0;
}

static int remove_models(void **state)
{
    (void)state;
    for (int i = 0; i < FILES; i++)
        unlink(name_of_input(i).text);
    return rmdir(folder);
}

static double merged(const char *method, double alpha, double a, double b, double c)
{
    if (strcmp(method, "weighted_sum") == 0)
        return a + alpha * (b - a);
    if (strcmp(method, "add_difference") == 0)
        return a + alpha * (b - c);
    return a + 1.8 * alpha * (b - c) * fabs(b - a) / (fabs(b - a) + fabs(b - c));
}

static Recipe compose(const ChainStep *chain)
{
    Recipe recipe = {0};
    for (int i = 0; i < STEPS; i++) {
        const ChainStep *step = &chain[i];
        if (i)
            recipe_add_step(&recipe,
                            (RecipeStep){.operation = recipe.operation, .settings = recipe.settings});
        recipe.operation = &merge_operation;
        recipe.settings = recipe_for(&merge_operation).settings;
        char alpha[128] = "0";
        for (int layer = 0; layer < LAYERS; layer++) {
            append(alpha, sizeof alpha, ",L%02d=%g", layer, step->alpha[layer]);
            for (int at = 0; at < VALUES; at++)
                values[FILES + i].layers[layer][at] = merged(
                    step->method, step->alpha[layer], values[step->inputs[0]].layers[layer][at],
                    values[step->inputs[1]].layers[layer][at], values[step->inputs[2]].layers[layer][at]);
        }
        for (int k = 0; k < step->input_count; k++)
            settings_add_operand(&recipe.settings, name_of_input(step->inputs[k]).text);
        Error error;
        assert_true(settings_set(&recipe.settings, "method", step->method, &error) &&
                    settings_set(&recipe.settings, "alpha", alpha, &error));
    }
    return recipe;
}

/* Each step works on the one before, and on the next files in turn. */
static void draw_chain(ChainStep *chain, int files, const char *const *methods, int method_count)
{
    for (int i = 0, next = 1; i < STEPS; i++) {
        ChainStep *step = &chain[i];
        *step = (ChainStep){.method = methods[draw(method_count)], .inputs = {i ? FILES + i - 1 : 0}};
        step->input_count = strcmp(step->method, "weighted_sum") == 0 ? 2 : 3;
        for (int k = 1; k < step->input_count; k++)
            step->inputs[k] = next++ % files;
        for (int layer = 0; layer < LAYERS; layer++)
            step->alpha[layer] = draw(5) / 4.0;
    }
}

static void assert_distance(double got, int first, int second, int layer, double tolerance)
{
    double squares = 0;
    for (int at = 0; at < VALUES; at++)
        squares += pow(values[first].layers[layer][at] - values[second].layers[layer][at], 2);
    assert_true(fabs(got - sqrt(squares)) <= tolerance * sqrt(squares) + 1e-6);
}

static void assert_figures(const PreviewFigures *figures, const ChainStep *step)
{
    assert_int_equal(figures->inputs, step->input_count);
    for (int layer = 0; layer < LAYERS; layer++) {
        const MergeEstimate *block = &figures->blocks[1 + layer];
        assert_int_equal(block->values, VALUES);
        assert_distance(distances_between(&block->inputs, 0, 1), step->inputs[0], step->inputs[1], layer,
                        block->inputs_estimated ? 0.25 : 1e-6);
        for (int k = 0; k < step->input_count; k++)
            assert_distance(merge_estimate_distance(block, k), step->inputs[k], FILES + STEPS - 1, layer,
                            block->estimated ? 0.25 : 1e-6);
    }
}

static bool build(RecipePreview *preview, const ChainStep *chain, int step)
{
    Recipe recipe = compose(chain);
    Error error;
    bool ok = recipe_preview_build(preview, &recipe, (PreviewFocus){.step = (size_t)step}, &(Progress){0},
                                   &error) &&
              recipe_preview_estimate(preview, &(Progress){0}, &error);
    recipe_free(&recipe);
    return ok;
}

/* Edits the step in focus or, as undo does, another. Returns whether any figure was left an estimate. */
static bool edit_at_random(ChainStep *chain)
{
    RecipePreview *preview = xcalloc(1, sizeof *preview);
    Error error;
    assert_true(build(preview, chain, 0) && preview->figures.total.estimated);
    assert_figures(&preview->figures, chain);
    assert_true(recipe_preview_measure(preview, (DeviceChoice){0}, &(Progress){0}, &error));
    bool estimated = false;
    for (int edit = 0, step = 0; edit < 20; edit++) {
        step = draw(3) ? step : draw(STEPS);
        chain[draw(4) ? step : draw(STEPS)].alpha[draw(LAYERS)] = draw(5) / 4.0;
        assert_true(build(preview, chain, step) && !preview->figures.awaits_pass);
        assert_figures(&preview->figures, &chain[step]);
        assert_int_equal(preview->plan.step_count, STEPS);
        estimated |= preview->figures.total.estimated;
    }
    recipe_preview_free(preview);
    free(preview);
    return estimated;
}

TEST(linear_chains_are_exact)
{
    ChainStep chain[STEPS];
    for (int files = 2; files <= MAX_MEASURED; files++) {
        draw_chain(chain, files, LIST("weighted_sum", "add_difference", "add_difference"), 3);
        assert_false(edit_at_random(chain));
    }
}

TEST(other_chains_are_near)
{
    ChainStep chain[STEPS];
    draw_chain(chain, FILES, LIST("add_difference"), 1);
    assert_true(edit_at_random(chain));
    draw_chain(chain, 5, LIST("train_difference"), 1);
    assert_true(edit_at_random(chain));
}

TEST(other_files_need_a_new_preview)
{
    ChainStep chain[STEPS];
    for (int rewritten = 0; rewritten < 2; rewritten++) {
        RecipePreview *preview = xcalloc(1, sizeof *preview);
        draw_chain(chain, 3, LIST("weighted_sum"), 1);
        assert_true(build(preview, chain, 1));
        if (rewritten) {
            assert_int_equal(unlink(name_of_input(2).text), 0);
            write_model(2);
        } else {
            chain[3].inputs[1] = 5;
        }
        assert_true(!build(preview, chain, 1) && preview->outdated);
        recipe_preview_free(preview);
        free(preview);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(linear_chains_are_exact),
                                       cmocka_unit_test(other_chains_are_near),
                                       cmocka_unit_test(other_files_need_a_new_preview)};
    return cmocka_run_group_tests(tests, write_models, remove_models);
}

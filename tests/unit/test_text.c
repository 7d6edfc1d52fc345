/* The short cuts in printing numbers, against the C library. */
#include "base/random.h"
#include "base/text.h"
#include "unit.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static double random_number(uint64_t index)
{
    double digits = (double)(random_bits(1, index) % 2000001) - 1000000;
    return digits * pow(10, (double)(random_bits(2, index) % 4)) /
           pow(10, (double)(random_bits(3, index) % 13));
}

static void exact_numbers_are_spelt_as_printf_spells_them(void **state)
{
    (void)state;
    for (uint64_t i = 0; i < 100000; i++) {
        double value = i ? random_number(i) : 0;
        char wanted[32];
        snprintf(wanted, sizeof wanted, "%.15g", value);
        assert_string_equal(format_exact(value).text, wanted);
        assert_true(strtod(format_exact(value / 3).text, NULL) == value / 3);
    }
}

static void compact_numbers_fit_and_are_near(void **state)
{
    (void)state;
    for (uint64_t i = 0; i < 100000; i++) {
        double value = fabs(random_number(i));
        Label label = format_compact(value);
        assert_true(strlen(label.text) <= 5);
        assert_true(fabs(strtod(label.text, NULL) - value) <=
                    (strchr(label.text, 'e') ? 0.34 : 0.05) * value);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exact_numbers_are_spelt_as_printf_spells_them),
        cmocka_unit_test(compact_numbers_fit_and_are_near),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

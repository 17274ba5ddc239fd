/* The scoreboard, against a model that keeps marks for each byte. */
#include "stack/tcp/scoreboard.h"
#include "support/support.h"

enum { MODEL_SIZE = 1 << 12 };

static void check(const struct scoreboard *board, const uint8_t *model, uint32_t una, uint32_t next)
{
    uint32_t sacked = 0;
    uint32_t lost = 0;

    for (uint32_t at = una; at != next; at++) {
        const unsigned index = scoreboard_find(board, at);

        REQUIRE(index < board->count && !before(at, span_start(board, index, una)));
        assert_int_equal(span_at(board, index)->marks, model[at % MODEL_SIZE]);
        sacked += model[at % MODEL_SIZE] == SPAN_SACKED;
        lost += model[at % MODEL_SIZE] == SPAN_LOST;
    }
    assert_int_equal(scoreboard_find(board, next), board->count);
    assert_int_equal(board->sacked, sacked);
    assert_int_equal(board->lost, lost);
}

TEST(random_changes_agree_with_the_model)
{
    struct scoreboard board;
    uint8_t model[MODEL_SIZE] = {0};
    uint64_t seed = 1;
    uint32_t una = UINT32_MAX - 3000;
    uint32_t next = una;

    scoreboard_init(&board);
    for (weft_time step = 0; step < 5000; step++) {
        const uint32_t choice = random_below(&seed, 20);
        const uint32_t at = una + random_below(&seed, MAX(next - una, 1));
        unsigned index = scoreboard_find(&board, at);

        if (una == next || (choice < 8 && next - una < MODEL_SIZE - 20)) {
            for (uint32_t size = 1 + random_below(&seed, 20); size > 0; size--)
                model[next++ % MODEL_SIZE] = 0;
            scoreboard_append(&board, una, next, step / 2);
        } else if (choice == 8 && step % 8 == 0) {
            while (una != at + 1)
                una = scoreboard_take_first(&board, una, at + 1).end;
        } else {
            const uint8_t marks = (uint8_t)(1 << random_below(&seed, 3));

            if (at != span_start(&board, index, una))
                assert_true(scoreboard_split(&board, index++, at));
            scoreboard_mark(&board, index, una, marks);
            for (uint32_t byte = at; byte != span_at(&board, index)->end; byte++)
                model[byte % MODEL_SIZE] = marks;
            scoreboard_join(&board, index);
        }
        check(&board, model, una, next);
    }
    scoreboard_clear(&board);
}

TEST(a_full_scoreboard_refuses_cuts_and_still_covers_all_that_is_sent)
{
    struct scoreboard board;

    scoreboard_init(&board);
    for (uint32_t i = 1; i <= SCOREBOARD_MAX_SPANS; i++)
        scoreboard_append(&board, 0, 10 * i, i);
    scoreboard_mark(&board, SCOREBOARD_MAX_SPANS - 1, 0, SPAN_SACKED);
    assert_false(scoreboard_split(&board, 0, 5));
    scoreboard_append(&board, 0, 50000, WEFT_SECOND);
    assert_int_equal(board.sacked, 0);
    for (uint32_t una = 0; una != 50000;)
        una = scoreboard_take_first(&board, una, 50000).end;
    assert_ptr_equal(board.spans, board.own);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_changes_agree_with_the_model),
        cmocka_unit_test(a_full_scoreboard_refuses_cuts_and_still_covers_all_that_is_sent),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "config/name_suggestion.h"

static constexpr size_t MAX_NAME_LENGTH = 63;

/* Counts insertions, deletions, substitutions and adjacent transpositions, ignoring letter case. */
static size_t get_edit_distance(struct str left, struct str right)
{
    uint8_t costs[MAX_NAME_LENGTH + 1][MAX_NAME_LENGTH + 1];
    for (size_t row = 0; row <= left.length; row++)
        for (size_t column = 0; column <= right.length; column++) {
            if (row == 0 || column == 0) {
                costs[row][column] = row + column;
                continue;
            }
            char left_byte = str_lower(left.data[row - 1]),
                 right_byte = str_lower(right.data[column - 1]);
            int cost = MIN(costs[row - 1][column], costs[row][column - 1]) + 1;
            cost = MIN(cost, costs[row - 1][column - 1] + (left_byte != right_byte));
            if (row > 1 && column > 1 && left_byte == str_lower(right.data[column - 2]) &&
                right_byte == str_lower(left.data[row - 2]))
                cost = MIN(cost, costs[row - 2][column - 2] + 1);
            costs[row][column] = cost;
        }
    return costs[left.length][right.length];
}

void name_suggestion_add_candidate(struct name_suggestion *suggestion, struct str name)
{
    struct str typed = str_prefix(suggestion->typed, MAX_NAME_LENGTH);
    size_t distance = get_edit_distance(typed, str_prefix(name, MAX_NAME_LENGTH));
    bool is_close = 2 * distance <= MAX(typed.length, name.length);
    if (is_close && (!suggestion->best.data || distance < suggestion->distance)) {
        suggestion->best = name;
        suggestion->distance = distance;
    }
}

bool name_suggestion_append(const struct name_suggestion *suggestion,
                            struct error_message *error_message)
{
    if (suggestion->best.data)
        error_message_set(error_message, "%s; did you mean '%.*s'?", error_message->text,
                          STR_PRINTED(suggestion->best));
    return false;
}

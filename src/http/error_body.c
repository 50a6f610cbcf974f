#include "http/error_body.h"

#include "base/escape.h"
#include "message/reason_phrase.h"

struct str error_body_format_problem(struct arena *arena, int status, const char *reason)
{
    struct buffer detail = {};
    escape_json(&detail, str_from(reason));
    arena->failed |= detail.failed;
    struct str text = arena_printf(
        arena, "{\"title\":\"%s\",\"status\":%d%s%.*s%s}\n", reason_phrase_get(status).data, status,
        reason ? ",\"detail\":\"" : "", STR_PRINTED(buffer_get_view(&detail)), reason ? "\"" : "");
    buffer_free(&detail);
    return text;
}

struct str error_body_format_text(struct arena *arena, int status, const char *reason)
{
    char digits[STR_NUMBER_SIZE];
    struct str parts[] = {
        str_format_number(digits, status), STR(" "),         reason_phrase_get(status),
        reason ? STR(": ") : STR(""),      str_from(reason), STR("\n")};
    return arena_join(arena, parts, COUNT_OF(parts));
}

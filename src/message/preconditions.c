#include "message/preconditions.h"

#include "message/date.h"

/* "*" should be the whole value, but a repeated header is joined into a list. */
static bool has_wildcard(struct str list)
{
    bool quoted = false;
    for (struct str item; str_list_next(&list, &item);) {
        if (!quoted && str_equal(item, STR("*")))
            return true;
        for (size_t index = 0; index < item.length; index++)
            quoted ^= item.data[index] == '"';
    }
    return false;
}

/* Our entity tags contain no comma, so splitting a foreign tag at one cannot produce a match. */
static bool has_matching_etag(struct str list, struct str etag, bool is_weak_comparison)
{
    if (!etag.data)
        return false;
    for (struct str rest = list, item; str_list_next(&rest, &item);) {
        if (is_weak_comparison && str_starts_with(item, STR("W/")))
            item = str_skip(item, 2);
        if (etag.length && str_equal(item, etag))
            return true;
    }
    return has_wildcard(list);
}

/* A shared date covers changes until the end of its second, which are later than `date`. */
static bool is_modified_after(struct str date, struct validators current)
{
    time_t time;
    return current.modified && date.data && date_parse(date, &time) &&
           current.modified + current.shares_date > time;
}

/* Mounting an older file system moves the date backwards, so an earlier one is a change too. */
static bool is_modified_at(struct str date, struct validators current)
{
    time_t time;
    return current.modified && !current.shares_date && date.data && date_parse(date, &time) &&
           current.modified == time;
}

static bool is_precondition_met(const struct request *request, struct validators current)
{
    struct str tags = request_get_header(request, HEADER_IF_MATCH);
    if (tags.data)
        return has_matching_etag(tags, current.etag, false);
    return !is_modified_after(request_get_header(request, HEADER_IF_UNMODIFIED_SINCE), current);
}

int preconditions_evaluate(const struct request *request, struct validators current)
{
    if (!is_precondition_met(request, current))
        return 412;
    bool is_read = request->method & (METHOD_GET | METHOD_HEAD);
    struct str tags = request_get_header(request, HEADER_IF_NONE_MATCH);
    if (tags.data && has_matching_etag(tags, current.etag, true))
        return is_read ? 304 : 412;
    struct str date = request_get_header(request, HEADER_IF_MODIFIED_SINCE);
    return is_read && !tags.data && is_modified_at(date, current) ? 304 : 0;
}

bool preconditions_allow_range(const struct request *request, struct validators current)
{
    struct str condition = request_get_header(request, HEADER_IF_RANGE);
    if (condition.data)
        return str_equal(condition, current.etag) || is_modified_at(condition, current);
    struct str date = request_get_header(request, HEADER_IF_UNMODIFIED_SINCE);
    return !date.data || request_get_header(request, HEADER_IF_MATCH).data ||
           is_modified_at(date, current);
}

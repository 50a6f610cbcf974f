/* Collects the headers of a response. */
#include "http/exchange_internal.h"

void exchange_add_header(struct exchange *exchange, struct str name, struct str value)
{
    struct response *response = &exchange->response;
    response->has_date |= str_equal_nocase(name, STR("Date"));
    response->has_server |= str_equal_nocase(name, STR("Server"));
    headers_add(&response->headers, &exchange->arena, name, value);
}

void exchange_add_prepared_headers(struct exchange *exchange,
                                   const struct prepared_headers *prepared)
{
    assert(!exchange->response.prepared);
    exchange->response.prepared = prepared;
}

void exchange_add_vary(struct exchange *exchange, struct str names)
{
    struct str *vary = &exchange->response.vary, parts[] = {names, STR(", "), *vary};
    *vary = vary->data ? arena_join(&exchange->arena, parts, COUNT_OF(parts)) : names;
}

void exchange_expand_prepared_headers(struct exchange *exchange)
{
    struct response *response = &exchange->response;
    for (size_t index = 0; response->prepared && index < response->prepared->count; index++)
        headers_add(&response->headers, &exchange->arena, response->prepared->items[index].name,
                    response->prepared->items[index].value);
    response->prepared = nullptr;
}

void exchange_merge_vary(struct exchange *exchange)
{
    exchange_expand_prepared_headers(exchange);
    struct headers *headers = &exchange->response.headers;
    for (uint32_t index = 0; index < headers->count; index++)
        if (str_equal_nocase(headers->items[index].name, STR("Vary")) &&
            headers->items[index].value.length)
            exchange_add_vary(exchange, headers->items[index].value);
    headers_remove(headers, STR("Vary"));
    headers_add(headers, &exchange->arena, STR("Vary"), exchange->response.vary);
}

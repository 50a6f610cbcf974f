#include "message/chunked.h"

#include "net/connection.h"

void chunked_begin_chunk(struct connection *connection, uint64_t size)
{
    char line[sizeof "ffffffffffffffff\r\n"], *end = line + sizeof line, *start = end;
    *--start = '\n';
    *--start = '\r';
    for (; size; size >>= 4)
        *--start = "0123456789abcdef"[size & 15];
    connection_write(connection, (struct str){start, end - start});
}

void chunked_end_chunk(struct connection *connection)
{
    connection_write(connection, STR("\r\n"));
}

void chunked_write_chunk(struct connection *connection, struct str data)
{
    if (data.length == 0)
        return;
    chunked_begin_chunk(connection, data.length);
    connection_write(connection, data);
    chunked_end_chunk(connection);
}

void chunked_end_last_chunk(struct connection *connection, const struct headers *trailers)
{
    size_t size = STR("\r\n\r\n").length + headers_measure(trailers->items, trailers->count);
    char *end = connection_reserve(connection, size);
    if (!end)
        return;
    end = headers_write(str_copy_to(end, STR("\r\n")), trailers->items, trailers->count);
    connection_commit(connection, str_copy_to(end, STR("\r\n")));
}

void chunked_write_last_chunk(struct connection *connection, const struct headers *trailers)
{
    connection_write(connection, STR("0"));
    chunked_end_last_chunk(connection, trailers);
}

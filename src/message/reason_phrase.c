#include "message/reason_phrase.h"

#include "base/macros.h"

/* Our own table: llhttp_status_name aborts on a code that it does not know. */
static const struct str phrases[] = {
    [100] = STR_INITIALIZER("Continue"),
    [101] = STR_INITIALIZER("Switching Protocols"),
    [103] = STR_INITIALIZER("Early Hints"),
    [200] = STR_INITIALIZER("OK"),
    [201] = STR_INITIALIZER("Created"),
    [202] = STR_INITIALIZER("Accepted"),
    [203] = STR_INITIALIZER("Non-Authoritative Information"),
    [204] = STR_INITIALIZER("No Content"),
    [205] = STR_INITIALIZER("Reset Content"),
    [206] = STR_INITIALIZER("Partial Content"),
    [207] = STR_INITIALIZER("Multi-Status"),
    [300] = STR_INITIALIZER("Multiple Choices"),
    [301] = STR_INITIALIZER("Moved Permanently"),
    [302] = STR_INITIALIZER("Found"),
    [303] = STR_INITIALIZER("See Other"),
    [304] = STR_INITIALIZER("Not Modified"),
    [307] = STR_INITIALIZER("Temporary Redirect"),
    [308] = STR_INITIALIZER("Permanent Redirect"),
    [400] = STR_INITIALIZER("Bad Request"),
    [401] = STR_INITIALIZER("Unauthorized"),
    [402] = STR_INITIALIZER("Payment Required"),
    [403] = STR_INITIALIZER("Forbidden"),
    [404] = STR_INITIALIZER("Not Found"),
    [405] = STR_INITIALIZER("Method Not Allowed"),
    [406] = STR_INITIALIZER("Not Acceptable"),
    [407] = STR_INITIALIZER("Proxy Authentication Required"),
    [408] = STR_INITIALIZER("Request Timeout"),
    [409] = STR_INITIALIZER("Conflict"),
    [410] = STR_INITIALIZER("Gone"),
    [411] = STR_INITIALIZER("Length Required"),
    [412] = STR_INITIALIZER("Precondition Failed"),
    [413] = STR_INITIALIZER("Content Too Large"),
    [414] = STR_INITIALIZER("URI Too Long"),
    [415] = STR_INITIALIZER("Unsupported Media Type"),
    [416] = STR_INITIALIZER("Range Not Satisfiable"),
    [417] = STR_INITIALIZER("Expectation Failed"),
    [421] = STR_INITIALIZER("Misdirected Request"),
    [422] = STR_INITIALIZER("Unprocessable Content"),
    [423] = STR_INITIALIZER("Locked"),
    [425] = STR_INITIALIZER("Too Early"),
    [426] = STR_INITIALIZER("Upgrade Required"),
    [428] = STR_INITIALIZER("Precondition Required"),
    [429] = STR_INITIALIZER("Too Many Requests"),
    [431] = STR_INITIALIZER("Request Header Fields Too Large"),
    [451] = STR_INITIALIZER("Unavailable For Legal Reasons"),
    [500] = STR_INITIALIZER("Internal Server Error"),
    [501] = STR_INITIALIZER("Not Implemented"),
    [502] = STR_INITIALIZER("Bad Gateway"),
    [503] = STR_INITIALIZER("Service Unavailable"),
    [504] = STR_INITIALIZER("Gateway Timeout"),
    [505] = STR_INITIALIZER("HTTP Version Not Supported"),
    [507] = STR_INITIALIZER("Insufficient Storage"),
};

struct str reason_phrase_get(int status)
{
    return (size_t)status < COUNT_OF(phrases) && phrases[status].data ? phrases[status] : STR("");
}

/* The input is the start of a connection from a load balancer. */
#include "net/proxy_protocol.h"
#include "support/grammar.h"

struct parse_result {
    enum proxy_protocol_result result;
    size_t consumed;
    struct address client;
};

static struct parse_result parse_header(struct str bytes)
{
    struct parse_result parsed = {.client.family = AF_UNIX};
    struct str rest = fuzz_copy_to_heap(bytes);
    parsed.result = proxy_protocol_parse(&rest, &parsed.client);
    parsed.consumed = bytes.length - rest.length;
    REQUIRE((parsed.consumed > 0) == (parsed.result == PROXY_PROTOCOL_DONE),
            "a complete header is consumed, or nothing");
    return parsed;
}

static bool is_same_address(struct address first, struct address second)
{
    return first.family == second.family && first.port == second.port &&
           memcmp(first.bytes, second.bytes, address_get_size(&first)) == 0;
}

static void check_prefix(struct str input, size_t length, struct parse_result full)
{
    struct parse_result prefix = parse_header(str_prefix(input, length));
    if (full.result != PROXY_PROTOCOL_DONE)
        REQUIRE(prefix.result == PROXY_PROTOCOL_MORE || prefix.result == full.result,
                "a prefix of an invalid or incomplete header is incomplete or has the same result");
    else if (length < full.consumed)
        REQUIRE(prefix.result == PROXY_PROTOCOL_MORE, "a proper prefix of a header is incomplete");
    else
        REQUIRE(prefix.consumed == full.consumed && is_same_address(prefix.client, full.client),
                "bytes after a header do not affect the result");
}

static struct address get_v1_source(struct str line)
{
    struct match match;
    struct address client = {.family = AF_UNIX};
    REQUIRE(
        line.length <= 107 &&
            grammar_matches("PROXY (UNKNOWN( [^\n]*)?|TCP[46] ([^ ]+) [^ ]+ ([0-9]+) [0-9]+)\r\n",
                            line, &match),
        "an accepted v1 header is well formed");
    if (!match.groups[3].data)
        return client;
    REQUIRE(address_parse(match.groups[3], &client) &&
                grammar_parse_number(match.groups[4]) <= 65535,
            "an accepted v1 header names an address and a port");
    client.port = grammar_parse_number(match.groups[4]);
    return client;
}

static struct address get_v2_source(struct str header)
{
    const uint8_t *bytes = (const uint8_t *)header.data;
    REQUIRE(header.length == 16u + 256 * bytes[14] + bytes[15] && bytes[12] >> 1 == 0x10,
            "a binary header has version 2 and its declared length");
    if (bytes[12] == 0x21 && bytes[13] == 0x11 && header.length >= 28)
        return address_from_bytes(AF_INET, bytes + 16, 256 * bytes[24] + bytes[25]);
    if (bytes[12] == 0x21 && bytes[13] == 0x21 && header.length >= 52)
        return address_from_bytes(AF_INET6, bytes + 16, 256 * bytes[48] + bytes[49]);
    return (struct address){.family = AF_UNIX};
}

static void check_round_trip(struct address client)
{
    static const sa_family_t families[] = {AF_INET, AF_INET6, AF_UNIX};
    struct address server = {.family = families[fuzz_get_random(3)], .port = UINT16_MAX};
    memset(server.bytes, 0xfe, address_get_size(&server));
    char header_buffer[PROXY_PROTOCOL_SIZE];
    struct str header = proxy_protocol_format(
        header_buffer, fuzz_get_random(2) ? PROXY_PROTOCOL_V1 : PROXY_PROTOCOL_V2, &client,
        &server);
    struct parse_result parsed = parse_header(header);
    REQUIRE(parsed.consumed == header.length && is_same_address(parsed.client, client),
            "a formatted header round-trips the client address");
}

FUZZER(proxy_protocol, input)
{
    struct parse_result full = parse_header(input);
    for (size_t length = 0; length < MIN(input.length, PROXY_PROTOCOL_SIZE); length++)
        check_prefix(input, length, full);
    check_prefix(input, fuzz_get_random(input.length + 1), full);
    if (full.result == PROXY_PROTOCOL_MORE)
        REQUIRE(input.length < (str_starts_with(input, STR("P")) ? 107 : 16 + UINT16_MAX),
                "the length of an incomplete header is bounded");
    if (full.result != PROXY_PROTOCOL_DONE)
        return;
    struct str header = str_prefix(input, full.consumed);
    REQUIRE(is_same_address(full.client,
                            header.data[0] == 'P' ? get_v1_source(header) : get_v2_source(header)),
            "the client is the header's source");
    check_round_trip(full.client);
}

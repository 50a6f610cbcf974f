/* The input is the value of a header that proxies append to. The peer and all of 10/8 are trusted.
 */
#include "http/forwarded.h"
#include "support/grammar.h"

#include <arpa/inet.h>

#define PEER "10.0.0.1"

static struct exchange exchange;

static struct request *reset_request(void)
{
    arena_free(&exchange.arena);
    exchange = (struct exchange){};
    REQUIRE(address_parse(STR(PEER), &exchange.request.client), "PEER is a valid address");
    return &exchange.request;
}

static struct str resolve_client(void)
{
    struct cidr network;
    struct error_message error_message;
    REQUIRE(cidr_parse(STR("10.0.0.0/8"), &network, &error_message), error_message.text);
    forwarded_apply(&exchange, &(struct cidr_list){&network, 1});
    return address_format(&exchange.request.client, arena_allocate(&fuzz_arena, ADDRESS_TEXT_SIZE));
}

/* Returns the client address that the header resolves to. */
static struct str resolve_from_header(struct str name, struct str value, struct str second_line)
{
    struct request *request = reset_request();
    headers_add(&request->headers.all, &fuzz_arena, name, fuzz_copy_to_heap(value));
    if (second_line.data)
        headers_add(&request->headers.all, &fuzz_arena, name, second_line);
    return resolve_client();
}

/* A proxy appends to the client's header line, or adds a second line. */
static struct str resolve_with_appended(struct str name, struct str untrusted, struct str appended)
{
    if (fuzz_get_random(2))
        return resolve_from_header(name, untrusted, appended);
    struct str parts[] = {untrusted, STR(", "), appended};
    return resolve_from_header(name, arena_join(&fuzz_arena, parts, COUNT_OF(parts)),
                               (struct str){});
}

/* The proxy writes one header, and forwards the other from the client. */
static void check_conflict(struct str name, struct str value, struct str forged_name,
                           struct str forged_value)
{
    struct request *request = reset_request();
    headers_add(&request->headers.all, &fuzz_arena, name, value);
    headers_add(&request->headers.all, &fuzz_arena, forged_name, fuzz_copy_to_heap(forged_value));
    struct str client = resolve_client();
    if (request->has_client_conflict && str_equal(name, STR("Forwarded")))
        client = address_format(&request->claimed_clients[1],
                                arena_allocate(&fuzz_arena, ADDRESS_TEXT_SIZE));
    REQUIRE(str_equal(client, STR("192.0.2.7")),
            "a second header cannot hide the client from the access rules");
}

static void check_spoofing(struct str untrusted)
{
    struct str client =
        resolve_with_appended(STR("X-Forwarded-For"), untrusted, STR("192.0.2.7, 10.0.0.2"));
    REQUIRE(str_equal(client, STR("192.0.2.7")), "X-Forwarded-For cannot be forged");
    client = resolve_with_appended(
        STR("Forwarded"), untrusted,
        STR("for=\"[2001:db8::7]:80\";host=\"a,b\", for=10.0.0.2;proto=http"));
    REQUIRE(str_equal(client, STR("2001:db8::7")) && !exchange.request.forwarded_proto.data &&
                str_equal(exchange.request.forwarded_host, STR("a,b")),
            "Forwarded cannot be forged");
}

/* Scans from the left, whereas the daemon scans from the right. Returns a null string unless each
 * hop matches `hop_pattern`. */
static struct str get_expected_client(struct str list, const char *hop_pattern)
{
    struct str client = {};
    for (struct str hop; str_list_next(&list, &hop);) {
        struct match match;
        struct in_addr address;
        if (!grammar_matches(hop_pattern, hop, &match))
            return (struct str){};
        hop = arena_copy(&fuzz_arena, match.groups[2]);
        if (inet_pton(AF_INET, hop.data, &address) != 1)
            client = STR("unknown");
        else if (!client.length || !str_starts_with(hop, STR("10.")))
            client = hop;
    }
    return client.length ? client : STR("unknown");
}

static void check_list(struct str name, struct str list, const char *hop_pattern)
{
    struct str client = resolve_from_header(name, list, (struct str){});
    struct str expected = get_expected_client(list, hop_pattern);
    REQUIRE(!expected.data || str_equal(client, expected), "the client is the last untrusted hop");
}

FUZZER(forwarded, input)
{
    check_spoofing(input);
    check_conflict(STR("X-Forwarded-For"), STR("192.0.2.7"), STR("Forwarded"), input);
    check_conflict(STR("Forwarded"), STR("for=192.0.2.7"), STR("X-Forwarded-For"), input);
    check_list(STR("X-Forwarded-For"), input, "()([a-z0-9._]+)(:[0-9]{1,4})?");
    check_list(STR("Forwarded"), input, "(by=[a-z0-9._]+;)?for=([a-z0-9._]+)(;proto=[a-z]+)?");
    resolve_from_header(STR("X-Request-Id"), input, (struct str){});
    REQUIRE(grammar_matches("[a-z0-9_.:=-]+", input, nullptr) && input.length <= 128
                ? str_equal(exchange.id, input)
                : !exchange.id.data,
            "only a well-formed request ID is accepted");
}

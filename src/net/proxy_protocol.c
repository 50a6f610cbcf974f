#include "net/proxy_protocol.h"

#include <arpa/inet.h>
#include <stdio.h>

#define V1_PREFIX STR("PROXY ")
#define V2_SIGNATURE STR("\r\n\r\n\0\r\nQUIT\n")

/* A version 2 header has the signature, a command, a transport and the length of the remainder: two
 * addresses, two ports, and TLVs, which are ignored. */
static constexpr size_t FIXED_SIZE = 16;
static constexpr uint8_t COMMAND_LOCAL = 0x20;
static constexpr uint8_t COMMAND_PROXY = 0x21;
static constexpr uint8_t TRANSPORT_TCP4 = 0x11;
static constexpr uint8_t TRANSPORT_TCP6 = 0x21;

/* Version 1 allows no brackets, and no leading zeros, which some parsers read as octal. */
static bool parse_endpoint(bool is_ipv6, struct str host, struct str port, struct address *address)
{
    uint64_t number;
    if (str_contains(host, ':') != is_ipv6 || str_contains(host, '[') ||
        !address_parse(host, address) || (port.length > 1 && port.data[0] == '0') ||
        !str_parse_number(port, &number) || number > UINT16_MAX)
        return false;
    address->port = number;
    return true;
}

static bool parse_v1_arguments(struct str arguments, struct address *client)
{
    struct str transport = str_cut(&arguments, ' ');
    if (str_equal(transport, STR("UNKNOWN")))
        return true;
    bool is_ipv6 = str_equal(transport, STR("TCP6"));
    struct str source = str_cut(&arguments, ' ');
    struct str destination = str_cut(&arguments, ' ');
    struct str source_port = str_cut(&arguments, ' ');
    struct address server;
    return (is_ipv6 || str_equal(transport, STR("TCP4"))) &&
           parse_endpoint(is_ipv6, destination, arguments, &server) &&
           parse_endpoint(is_ipv6, source, source_port, client);
}

static enum proxy_protocol_result parse_v1(struct str *input, struct address *client)
{
    struct str rest = str_prefix(*input, PROXY_PROTOCOL_SIZE - 1), line = str_cut(&rest, '\n');
    if (!rest.data)
        return line.length < PROXY_PROTOCOL_SIZE - 1 ? PROXY_PROTOCOL_MORE : PROXY_PROTOCOL_INVALID;
    if (!str_ends_with(line, STR("\r")) ||
        !parse_v1_arguments(str_skip(str_prefix(line, line.length - 1), V1_PREFIX.length), client))
        return PROXY_PROTOCOL_INVALID;
    *input = str_skip(*input, line.length + 1);
    return PROXY_PROTOCOL_DONE;
}

static uint16_t read_uint16(const uint8_t *bytes)
{
    return bytes[0] << 8 | bytes[1];
}

static enum proxy_protocol_result parse_v2(struct str *input, struct address *client)
{
    const uint8_t *bytes = (const uint8_t *)input->data;
    if (input->length < FIXED_SIZE)
        return PROXY_PROTOCOL_MORE;
    uint8_t command = bytes[12], transport = command == COMMAND_LOCAL ? 0 : bytes[13];
    size_t length = read_uint16(bytes + 14);
    size_t size = transport == TRANSPORT_TCP4 ? 4 : transport == TRANSPORT_TCP6 ? 16 : 0;
    bool is_defined = transport >> 4 <= 3 && (transport & 0xf) <= 2;
    if ((command != COMMAND_LOCAL && command != COMMAND_PROXY) || !is_defined ||
        (size && length < 2 * size + 4))
        return PROXY_PROTOCOL_INVALID;
    if (input->length < FIXED_SIZE + length)
        return PROXY_PROTOCOL_MORE;
    if (size)
        *client = address_from_bytes(size == 4 ? AF_INET : AF_INET6, bytes + FIXED_SIZE,
                                     read_uint16(bytes + FIXED_SIZE + 2 * size));
    *input = str_skip(*input, FIXED_SIZE + length);
    return PROXY_PROTOCOL_DONE;
}

enum proxy_protocol_result proxy_protocol_parse(struct str *input, struct address *client)
{
    if (str_starts_with(*input, V1_PREFIX))
        return parse_v1(input, client);
    if (str_starts_with(V2_SIGNATURE, str_prefix(*input, V2_SIGNATURE.length)))
        return parse_v2(input, client);
    return str_starts_with(V1_PREFIX, *input) ? PROXY_PROTOCOL_MORE : PROXY_PROTOCOL_INVALID;
}

/* Both addresses in a header must have the same family. A Unix socket's address becomes zeros. */
static struct address convert_address(const struct address *address, sa_family_t family)
{
    if (address->family == family)
        return *address;
    struct address converted = {.family = family, .port = address->port};
    if (address->family == AF_INET) {
        converted.bytes[10] = converted.bytes[11] = 0xff;
        memcpy(converted.bytes + 12, address->bytes, 4);
    }
    return converted;
}

static struct str format_v1(char *buffer, struct address client, struct address server)
{
    char source[ADDRESS_TEXT_SIZE], destination[ADDRESS_TEXT_SIZE];
    int length = snprintf(buffer, PROXY_PROTOCOL_SIZE, "PROXY TCP%d %s %s %u %u\r\n",
                          client.family == AF_INET ? 4 : 6, address_format(&client, source).data,
                          address_format(&server, destination).data, client.port, server.port);
    return (struct str){buffer, length};
}

static struct str format_v2(char *buffer, struct address client, struct address server)
{
    size_t size = address_get_size(&client);
    uint8_t fixed[] = {COMMAND_PROXY, size == 4 ? TRANSPORT_TCP4 : TRANSPORT_TCP6, 0, 2 * size + 4};
    uint16_t ports[] = {htons(client.port), htons(server.port)};
    char *end = mempcpy(str_copy_to(buffer, V2_SIGNATURE), fixed, sizeof fixed);
    end = mempcpy(mempcpy(end, client.bytes, size), server.bytes, size);
    end = mempcpy(end, ports, sizeof ports);
    return (struct str){buffer, end - buffer};
}

struct str proxy_protocol_format(char buffer[PROXY_PROTOCOL_SIZE],
                                 enum proxy_protocol_version version, const struct address *client,
                                 const struct address *server)
{
    if (!client || address_get_size(client) == 0)
        return version == PROXY_PROTOCOL_V1 ? STR("PROXY UNKNOWN\r\n")
                                            : STR("\r\n\r\n\0\r\nQUIT\n\x20\0\0\0");
    sa_family_t family = server->family == AF_INET6 ? AF_INET6 : client->family;
    if (version == PROXY_PROTOCOL_V1)
        return format_v1(buffer, convert_address(client, family), convert_address(server, family));
    return format_v2(buffer, convert_address(client, family), convert_address(server, family));
}

/* Parsing the PROXY protocol's header. Section numbers are those of proxy-protocol.txt. */
#include "net/proxy_header.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

#include "base/compiler.h"
#include "net/endpoint.h"

static const char v1_signature[] = "PROXY ";
static const char v2_signature[] = "\r\n\r\n\0\r\nQUIT\n";

enum { V1_LINE_MAX = 107 };
enum { V1_PROTOCOL, V1_SOURCE, V1_DESTINATION, V1_SOURCE_PORT, V1_DESTINATION_PORT, V1_FIELDS };

enum { V2_COMMAND_AT = 12, V2_FAMILY_AT = 13, V2_LENGTH_AT = 14, V2_FIXED_SIZE = 16 };
enum { COMMAND_LOCAL, COMMAND_PROXY };
enum { FAMILY_UNSPEC, FAMILY_INET, FAMILY_INET6, FAMILY_UNIX };
enum { TRANSPORT_UNSPEC, TRANSPORT_STREAM, TRANSPORT_DGRAM };

static int refuse(const char **why, const char *cause)
{
    *why = cause;
    return -EBADMSG;
}

/* `ip` and `port` are in network byte order, and need not be aligned. */
static weft_address make_address(sa_family_t family, const void *ip, const void *port)
{
    weft_address address;

    memset(&address, 0, sizeof address);
    address.any.sa_family = family;
    memcpy(&address.v4.sin_port, port, sizeof address.v4.sin_port);
    if (family == AF_INET)
        memcpy(&address.v4.sin_addr, ip, sizeof address.v4.sin_addr);
    else
        memcpy(&address.v6.sin6_addr, ip, sizeof address.v6.sin6_addr);
    address_unmap(&address);
    return address;
}

/* No sign, and no leading zero. */
static bool parse_port(in_port_t *out, const char *text)
{
    const size_t digits = strspn(text, "0123456789");
    unsigned port = 0;

    if (digits == 0 || digits > 5 || text[digits] || (digits > 1 && text[0] == '0'))
        return false;
    for (size_t i = 0; i < digits; i++)
        port = port * 10 + (unsigned)(text[i] - '0');
    *out = htons((uint16_t)port);
    return port <= UINT16_MAX;
}

static int parse_v1_address(weft_address *out, sa_family_t family, const char *ip_text,
                            const char *port_text, const char **why)
{
    struct in6_addr ip;
    in_port_t port;

    if (inet_pton(family, ip_text, &ip) != 1)
        return refuse(why, "an address is not valid for the header's protocol");
    if (!parse_port(&port, port_text))
        return refuse(why, "a port is not a plain number from 0 to 65535");
    *out = make_address(family, &ip, &port);
    return 0;
}

/* `text` is what lies between the signature and the CRLF. */
static int parse_v1_fields(struct proxy_header *out, char *text, const char **why)
{
    const char *fields[V1_FIELDS];

    for (size_t i = 0; i < V1_FIELDS; i++)
        fields[i] = strsep(&text, " ");

    const bool is_v4 = strcmp(fields[V1_PROTOCOL], "TCP4") == 0;
    const sa_family_t family = is_v4 ? AF_INET : AF_INET6;

    if (!is_v4 && strcmp(fields[V1_PROTOCOL], "TCP6") != 0)
        return refuse(why, "the protocol is not TCP4, TCP6 or UNKNOWN");
    if (text || !fields[V1_DESTINATION_PORT])
        return refuse(why, "the line does not have two addresses and two ports");

    const int error =
        parse_v1_address(&out->source, family, fields[V1_SOURCE], fields[V1_SOURCE_PORT], why);

    return error
               ?: parse_v1_address(&out->destination, family, fields[V1_DESTINATION],
                                   fields[V1_DESTINATION_PORT], why);
}

/* Section 2.1. */
static ssize_t parse_v1(struct proxy_header *out, const char *line, size_t size, const char **why)
{
    const char *line_feed = memchr(line, '\n', MIN(size, (size_t)V1_LINE_MAX));
    char text[V1_LINE_MAX] = "";

    if (!line_feed)
        return size < V1_LINE_MAX ? 0 : refuse(why, "the line is longer than 107 bytes");
    if (line_feed[-1] != '\r')
        return refuse(why, "the line does not end with CRLF");

    const char *fields = line + strlen(v1_signature);
    const size_t fields_size = (size_t)(line_feed - 1 - fields);
    const ssize_t line_size = line_feed + 1 - line;

    memcpy(text, fields, fields_size);
    if (strncmp(text, "UNKNOWN", strlen("UNKNOWN")) == 0)
        return line_size;
    if (strlen(text) != fields_size)
        return refuse(why, "the line contains a NUL");
    return parse_v1_fields(out, text, why) ?: line_size;
}

/* `block` has the addresses, then the ports, and then TLVs, which are skipped. */
static int parse_v2_addresses(struct proxy_header *out, uint8_t family_and_transport,
                              const uint8_t *block, size_t size, const char **why)
{
    const unsigned family = family_and_transport >> 4;
    const unsigned transport = family_and_transport & 0xf;

    if (family > FAMILY_UNIX || transport > TRANSPORT_DGRAM)
        return refuse(why, "the address family or the transport protocol is unknown");
    if (family == FAMILY_UNSPEC || family == FAMILY_UNIX || transport == TRANSPORT_UNSPEC)
        return 0;

    const sa_family_t ip_family = family == FAMILY_INET ? AF_INET : AF_INET6;
    const size_t ip_size = family == FAMILY_INET ? sizeof(in_addr_t) : sizeof(struct in6_addr);

    if (size < 2 * (ip_size + sizeof(in_port_t)))
        return refuse(why, "the header is too short for its addresses");

    const uint8_t *ports = block + 2 * ip_size;

    out->source = make_address(ip_family, block, ports);
    out->destination = make_address(ip_family, block + ip_size, ports + sizeof(in_port_t));
    return 0;
}

/* Section 2.2. */
static ssize_t parse_v2(struct proxy_header *out, const uint8_t *data, size_t size,
                        const char **why)
{
    if (size < V2_FIXED_SIZE)
        return 0;

    const unsigned command = data[V2_COMMAND_AT] & 0xf;
    const size_t length = (size_t)data[V2_LENGTH_AT] << 8 | data[V2_LENGTH_AT + 1];
    const size_t whole = V2_FIXED_SIZE + length;

    if (data[V2_COMMAND_AT] >> 4 != 2)
        return refuse(why, "the binary header's version is not 2");
    if (command > COMMAND_PROXY)
        return refuse(why, "the command is not LOCAL or PROXY");
    if (whole > PROXY_HEADER_MAX)
        return refuse(why, "the header is longer than 4096 bytes");
    if (size < whole)
        return 0;
    if (command == COMMAND_LOCAL)
        return (ssize_t)whole;
    return parse_v2_addresses(out, data[V2_FAMILY_AT], data + V2_FIXED_SIZE, length, why)
               ?: (ssize_t)whole;
}

/* A part of a signature matches too, so that only a wrong byte is refused. */
ssize_t proxy_header_parse(struct proxy_header *out, const uint8_t *data, size_t size,
                           const char **why)
{
    memset(out, 0, sizeof *out);
    if (memcmp(data, v1_signature, MIN(size, sizeof v1_signature - 1)) == 0)
        return parse_v1(out, (const char *)data, size, why);
    if (memcmp(data, v2_signature, MIN(size, sizeof v2_signature - 1)) == 0)
        return parse_v2(out, data, size, why);
    return refuse(why, "the connection does not begin with a PROXY header");
}

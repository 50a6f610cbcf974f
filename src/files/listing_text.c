#include "files/listing_text.h"

#include "base/escape.h"
#include "message/date.h"

#define STYLE                                                                                      \
    ":root{color-scheme:light dark;font:15px/1.5 system-ui,sans-serif}"                            \
    "body{max-width:60rem;margin:1.5rem auto;padding:0 1rem}"                                      \
    "h1{font-size:1.3rem;font-weight:600;overflow-wrap:anywhere}"                                  \
    "table{width:100%;border-collapse:collapse;table-layout:fixed}"                                \
    "th,td{padding:.4rem 0 .4rem .8rem;border-bottom:1px solid #8884;text-align:right;"            \
    "vertical-align:top;white-space:nowrap;font-variant-numeric:tabular-nums}"                     \
    "th,p,td+td{color:color-mix(in srgb,CanvasText 65%,Canvas);font-size:.9rem;font-weight:400}"   \
    "tr>:first-child{padding-left:0;text-align:left;white-space:pre-wrap;overflow-wrap:anywhere}"  \
    "th:nth-child(2){width:4.5rem}th:nth-child(3){width:9rem}th:nth-child(4){width:4rem}"          \
    "button{border:0;padding:0;background:none;font:inherit;color:LinkText;cursor:pointer}"        \
    "a{text-decoration:none}a:hover,button:hover{text-decoration:underline}"                       \
    "tr:hover{background:#8881}"                                                                   \
    "@media(max-width:34rem){tr>:nth-child(3){display:none}td{padding-block:.6rem}}"

/* Not a link: pip and `wget -r` would download its target as a second copy of the file. */
#define CHECKSUM_BUTTON "<button name=checksum value=sha256"

static void append_size(struct buffer *text, uint64_t size)
{
    static const char units[][5] = {" KiB", " MiB", " GiB", " TiB", " PiB", " EiB"};
    if (size < KIB) {
        buffer_append_number(text, size);
        buffer_append(text, STR(" B"));
        return;
    }
    size_t unit = 0;
    for (; size >= MIB; size /= KIB)
        unit++;
    uint64_t tenths = (size * 10 + KIB / 2) / KIB;
    buffer_append_number(text, tenths / 10);
    buffer_append(text, (struct str){(char[]){'.', (char)('0' + tenths % 10)}, 2});
    buffer_append(text, str_from(units[unit]));
}

/* The link is relative, with every reserved character escaped, so that `c:d` is not a scheme. */
static void append_link(struct buffer *text, const struct directory_entry *entry)
{
    escape_path(text, entry->name);
    if (entry->is_directory)
        buffer_append(text, STR("/"));
}

static void append_html_row(struct buffer *text, const struct directory_entry *entry,
                            bool has_checksum_link)
{
    char date[DATE_ISO_LENGTH];
    buffer_append(text, STR("<tr><td><a href=\""));
    size_t link_start = text->length;
    append_link(text, entry);
    size_t link_length = text->length - link_start;
    buffer_append(text, STR("\">"));
    escape_html(text, entry->name);
    buffer_append(text, entry->is_directory ? STR("/</a><td>") : STR("</a><td>"));
    if (!entry->is_directory)
        append_size(text, entry->size);
    buffer_append(text, STR("<td>"));
    date_format_iso(date, entry->modified);
    date[sizeof "yyyy-mm-dd" - 1] = ' ';
    buffer_append(text, (struct str){date, sizeof "yyyy-mm-dd hh:mm" - 1});
    if (has_checksum_link)
        buffer_append(text, STR("<td>"));
    if (has_checksum_link && !entry->is_directory) {
        buffer_append(text, STR(CHECKSUM_BUTTON " formaction=\""));
        if (buffer_reserve(
                text, link_length)) /* The reservation prevents a reallocation during the copy. */
            buffer_append(text, (struct str){text->data + link_start, link_length});
        buffer_append(text, STR("\">sha256</button>"));
    }
    buffer_append(text, STR("\n"));
}

/* JSON cannot represent a name that is not UTF-8, but its href is exact. */
static void append_json_object(struct buffer *text, const struct directory_entry *entry,
                               bool is_first)
{
    char date[DATE_ISO_LENGTH];
    buffer_append(text, is_first ? STR("\n{\"name\":\"") : STR(",\n{\"name\":\""));
    escape_json(text, entry->name);
    buffer_append(text, STR("\",\"href\":\""));
    append_link(text, entry);
    if (entry->is_directory) {
        buffer_append(text, STR("\",\"type\":\"folder\""));
    } else {
        buffer_append(text, STR("\",\"type\":\"file\",\"size\":"));
        buffer_append_number(text, entry->size);
    }
    buffer_append(text, STR(",\"modified\":\""));
    buffer_append(text, date_format_iso(date, entry->modified));
    buffer_append(text, STR("\"}"));
}

static void append_html_header(struct buffer *text, const struct listing_style *style)
{
    buffer_append(text, STR("<!doctype html>\n<html lang=en><meta charset=utf-8>"
                            "<meta name=viewport content=\"width=device-width,initial-scale=1\">"
                            "<link rel=icon href=\"data:,\"><style>" STYLE "</style>\n<title>"));
    escape_html(text, style->title);
    buffer_append(text, STR("</title><h1>"));
    escape_html(text, style->title);
    buffer_append(text, STR("</h1>\n<form><table><tr><th>Name<th>Size<th>Modified (UTC)"));
    if (style->has_checksum_links)
        buffer_append(text, STR("<th>" CHECKSUM_BUTTON ">all sums</button>"));
    if (style->has_parent)
        buffer_printf(text, "\n<tr><td><a href=\"../\">../</a><td><td>%s",
                      style->has_checksum_links ? "<td>" : "");
    buffer_append(text, STR("\n"));
}

void listing_append_header(struct buffer *text, const struct listing_style *style)
{
    if (style->format == LISTING_HTML)
        append_html_header(text, style);
    else if (style->format == LISTING_JSON)
        buffer_append(text, STR("["));
}

void listing_append_entry(struct buffer *text, const struct listing_style *style,
                          const struct directory_entry *entry, bool is_first)
{
    if (style->format == LISTING_HTML)
        append_html_row(text, entry, style->has_checksum_links);
    else if (style->format == LISTING_JSON)
        append_json_object(text, entry, is_first);
    else if (!entry->is_directory)
        buffer_append(text, (struct str){entry->name.data, entry->name.length + 1});
}

void listing_append_footer(struct buffer *text, const struct listing_style *style, size_t count)
{
    if (style->format == LISTING_HTML)
        buffer_printf(text, "</table></form><p>%zu %s</p>\n", count,
                      count == 1 ? "entry" : "entries");
    else if (style->format == LISTING_JSON)
        buffer_append(text, STR("\n]\n"));
}

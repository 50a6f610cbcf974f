#include "log/access_log_format.h"

#include "base/escape.h"
#include "base/log_writer.h"
#include "log/redact.h"

#include <time.h>

#define TRUNCATION_MARK STR("...")

static struct buffer line;
static size_t field_limit; /* before escaping */

/* Inlined, so that a literal is copied as a few words. */
[[gnu::always_inline]] static inline void append_text(struct str text)
{
    buffer_append(&line, text);
}

static void append_field(struct str text, void (*escape)(struct buffer *, struct str))
{
    escape(&line, str_prefix(text, field_limit));
    if (text.length > field_limit)
        append_text(TRUNCATION_MARK);
}

static void append_seconds(uint64_t nanoseconds)
{
    char storage[STR_NUMBER_SIZE];
    buffer_append_number(&line, nanoseconds / 1000000000);
    append_text(STR("."));
    append_text(str_skip(str_format_number(storage, 1000000 + nanoseconds / 1000 % 1000000), 1));
}

static void append_client(const struct access_entry *entry)
{
    char storage[ADDRESS_TEXT_SIZE];
    append_text(address_format(&entry->client, storage));
}

static void append_time(const char *format)
{
    static struct {
        char text[32];
        size_t length;
        time_t time;
        const char *format;
    } cached;
    time_t now = time(nullptr);
    if (now != cached.time || format != cached.format) {
        struct tm parts;
        cached.length = strftime(cached.text, sizeof cached.text, format, gmtime_r(&now, &parts));
        cached.time = now;
        cached.format = format;
    }
    append_text((struct str){cached.text, cached.length});
}

static void append_quoted(struct str text)
{
    if (text.length)
        append_field(text, escape_quoted);
    else
        append_text(STR("-"));
}

/* With no quotes around it, a space would start the next field. */
static void escape_word(struct buffer *output, struct str text)
{
    for (escape_quoted(output, str_cut(&text, ' ')); text.data;
         escape_quoted(output, str_cut(&text, ' ')))
        buffer_append(output, STR("\\x20"));
}

static void append_request_line(const struct access_entry *entry)
{
    append_quoted(entry->method);
    if (!entry->method.length)
        return;
    append_text(STR(" "));
    append_quoted(entry->target);
    append_text(STR(" "));
    append_text(entry->protocol);
}

static void append_combined(const struct access_entry *entry)
{
    append_client(entry);
    append_text(STR(" - "));
    if (entry->user.length)
        append_field(entry->user, escape_word);
    else
        append_text(STR("-"));
    append_time(" [%d/%b/%Y:%T +0000] \"");
    append_request_line(entry);
    append_text(STR("\" "));
    buffer_append_number(&line, entry->status);
    append_text(STR(" "));
    buffer_append_number(&line, entry->bytes_sent);
    append_text(STR(" \""));
    append_quoted(entry->referer);
    append_text(STR("\" \""));
    append_quoted(entry->user_agent);
    append_text(STR("\" id="));
    append_field(entry->id, escape_word);
    append_text(STR(" duration="));
    append_seconds(entry->nanoseconds);
    if (entry->bytes_received) {
        append_text(STR(" received="));
        buffer_append_number(&line, entry->bytes_received);
    }
    if (entry->aborted)
        append_text(STR(" aborted=true"));
    append_text(STR("\n"));
}

[[gnu::always_inline]] static inline void append_member(struct str start, struct str text)
{
    append_text(start);
    if (!text.data) {
        append_text(STR("null"));
        return;
    }
    append_text(STR("\""));
    append_field(text, escape_json);
    append_text(STR("\""));
}

static void append_json(const struct access_entry *entry)
{
    append_time("{\"time\":\"%FT%TZ");
    append_text(STR("\",\"client\":\""));
    append_client(entry);
    append_member(STR("\",\"id\":"), entry->id);
    append_member(STR(",\"user\":"), entry->user);
    append_member(STR(",\"method\":"), entry->method);
    append_member(STR(",\"host\":"), entry->host);
    append_member(STR(",\"target\":"), entry->target);
    append_member(STR(",\"protocol\":"), entry->protocol);
    append_member(STR(",\"route\":"), entry->route);
    append_text(STR(",\"status\":"));
    buffer_append_number(&line, entry->status);
    append_text(STR(",\"bytes_sent\":"));
    buffer_append_number(&line, entry->bytes_sent);
    append_text(STR(",\"bytes_received\":"));
    buffer_append_number(&line, entry->bytes_received);
    append_text(STR(",\"duration\":"));
    append_seconds(entry->nanoseconds);
    append_member(STR(",\"referer\":"), entry->referer);
    append_member(STR(",\"user_agent\":"), entry->user_agent);
    append_text(entry->aborted ? STR(",\"aborted\":true}\n") : STR(",\"aborted\":false}\n"));
}

struct str access_log_format_line(const struct access_entry *entry, enum access_log_format format)
{
    static struct buffer target, referer;
    struct access_entry redacted = *entry;
    line.failed = target.failed = referer.failed = false;
    redacted.target = redact_url(&target, entry->target);
    redacted.referer = redact_url(&referer, entry->referer);
    field_limit = LOG_WRITER_LINE_LIMIT;
    do {
        line.length = 0;
        if (format == ACCESS_LOG_JSON)
            append_json(&redacted);
        else
            append_combined(&redacted);
        /* In proportion to the excess, so that no line takes more than a few attempts. */
        if (line.length > LOG_WRITER_LINE_LIMIT)
            field_limit = field_limit * (LOG_WRITER_LINE_LIMIT - 512) / line.length;
    } while (line.length > LOG_WRITER_LINE_LIMIT);
    return line.failed || target.failed || referer.failed ? (struct str){} : buffer_get_view(&line);
}

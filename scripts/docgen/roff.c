#include "docgen.h"

#include <ctype.h>

struct page {
    struct buffer *output;
    struct str rest;
    bool has_body; /* a section after NAME and SYNOPSIS has begun */
};

/* roff would turn these into typographic forms that cannot be pasted into a shell. */
static void append_literal(struct buffer *output, struct str text)
{
    static const char *const escapes[UCHAR_MAX + 1] = {
        ['\\'] = "\\e",  ['-'] = "\\-",   ['\''] = "\\(aq",
        ['"'] = "\\(dq", ['~'] = "\\(ti", ['^'] = "\\(ha",
    };
    for (size_t index = 0; index < text.length; index++) {
        const char *escape = escapes[(unsigned char)text.data[index]];
        buffer_append(output, escape ? str_from(escape) : (struct str){text.data + index, 1});
    }
}

/* Replaces each [text](url) with its text. */
static void append_prose(struct buffer *output, struct str text)
{
    while (text.length) {
        append_literal(output, str_cut(&text, '['));
        append_literal(output, str_cut(&text, ']'));
        str_cut(&text, ')');
    }
}

/* The leading \& prevents roff from parsing a line that starts with a dot as a request. */
static void append_line(struct buffer *output, struct str text)
{
    buffer_append(output, STR("\\&"));
    while (text.length) {
        append_prose(output, str_cut(&text, '`'));
        if (!text.data)
            break;
        buffer_append(output, STR("\\fB"));
        append_literal(output, str_cut(&text, '`'));
        buffer_append(output, STR("\\fR"));
    }
    buffer_append(output, STR("\n"));
}

static void convert_heading(struct page *page, struct str title)
{
    buffer_append(page->output, STR(".SH "));
    if (str_starts_with(title, STR("`")))
        append_line(page->output, title);
    else {
        for (size_t index = 0; index < title.length; index++)
            buffer_printf(page->output, "%c", toupper((unsigned char)title.data[index]));
        buffer_append(page->output, STR("\n"));
    }
    page->has_body = true;
}

static void convert_code(struct page *page)
{
    buffer_append(page->output,
                  page->has_body ? STR(".PP\n.RS 4\n.nf\n") : STR(".SH SYNOPSIS\n.nf\n"));
    for (struct str line;
         page->rest.length && !str_equal(line = str_cut(&page->rest, '\n'), STR("```"));) {
        buffer_append(page->output, STR("\\&"));
        append_literal(page->output, line);
        buffer_append(page->output, STR("\n"));
    }
    buffer_append(page->output, page->has_body ? STR(".fi\n.RE\n") : STR(".fi\n"));
}

/* The first cell is the tag and the last is the paragraph; those between follow it, under their
 * columns' names. */
static void convert_row(struct buffer *output, struct str column_names, struct str cells)
{
    column_names = str_skip(column_names, 1);
    cells = (struct str){cells.data + 1, cells.length - 2};
    buffer_append(output, STR(".TP\n"));
    append_line(output, str_trim(str_cut(&cells, '|')));
    str_cut(&column_names, '|');
    const char *last = memrchr(cells.data, '|', cells.length);
    size_t last_cell_offset = last ? last + 1 - cells.data : 0;
    append_line(output, str_trim(str_skip(cells, last_cell_offset)));
    for (cells = str_prefix(cells, last_cell_offset); cells.length;) {
        struct str name = str_trim(str_cut(&column_names, '|')),
                   cell = str_trim(str_cut(&cells, '|'));
        if (!cell.length)
            continue;
        buffer_printf(output, ".br\n%.*s:\n", STR_PRINTED(name));
        append_line(output, cell);
    }
}

static void convert_table(struct page *page, struct str column_names)
{
    str_cut(&page->rest, '\n'); /* the delimiter row */
    while (str_starts_with(page->rest, STR("|")))
        convert_row(page->output, column_names, str_cut(&page->rest, '\n'));
}

static void convert_paragraph(struct page *page, struct str line)
{
    if (!page->has_body)
        convert_heading(page, STR("Description"));
    else if (!str_starts_with(line, STR("- ")))
        buffer_append(page->output, STR(".PP\n"));
    for (; line.length; line = str_cut(&page->rest, '\n')) {
        bool is_item = str_starts_with(line, STR("- "));
        if (is_item)
            buffer_append(page->output, STR(".IP \\(bu 2\n"));
        append_line(page->output, str_trim(str_skip(line, is_item)));
    }
}

void roff_convert(struct buffer *output, struct str markdown)
{
    struct page page = {.output = output, .rest = markdown};
    while (page.rest.length) {
        struct str line = str_cut(&page.rest, '\n');
        if (str_starts_with(line, STR("## ")))
            convert_heading(&page, str_skip(line, 3));
        else if (str_starts_with(line, STR("```")))
            convert_code(&page);
        else if (str_starts_with(line, STR("|")))
            convert_table(&page, line);
        else if (line.length && !str_starts_with(line, STR("# ")) &&
                 !str_starts_with(line, STR("<!--")))
            convert_paragraph(&page, line);
    }
}

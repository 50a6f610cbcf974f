/* docgen < page.md                          the page, with its generated regions up to date
 * docgen NAME SECTION SUMMARY < page.md     the same as a man page */
#include "docgen.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void generate_man_page(struct buffer *output, struct str markdown, char **argv)
{
    buffer_printf(output, ".TH %s %s \"\" \"reactord " REACTORD_VERSION "\"\n.nh\n.ad l\n", argv[1],
                  argv[2]);
    buffer_printf(output, ".SH NAME\n%s \\- %s\n", argv[1], argv[3]);
    roff_convert(output, markdown);
}

int main(int argc, char **argv)
{
    struct buffer source = {}, filled = {}, man_page = {};
    bool succeeded = buffer_read(&source, STDIN_FILENO, MIB) == 0 &&
                     regions_fill(&filled, buffer_get_view(&source)) && !filled.failed;
    if (argc == 4)
        generate_man_page(&man_page, buffer_get_view(&filled), argv);
    const struct buffer *page = argc == 4 ? &man_page : &filled;
    succeeded = succeeded && !page->failed &&
                printf("%.*s", STR_PRINTED(buffer_get_view(page))) > 0 && fflush(stdout) == 0;
    if (!succeeded)
        fputs("docgen: cannot generate the page: I/O error, or an unknown or unclosed <!-- marker "
              "-->\n",
              stderr);
    buffer_free(&source);
    buffer_free(&filled);
    buffer_free(&man_page);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}

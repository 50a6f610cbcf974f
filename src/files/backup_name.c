#include "files/backup_name.h"

#include "base/macros.h"
#include "base/str.h"

#include <ctype.h>

#define BACKUP_SUFFIXES "back, backup, bak, bk, bkp, copy, new, old, orig, prev, save, tmp"

/* The other words that tools add to a name. `sed -ie` appends "e", and "t" and "z" are part of
 * ISO 8601 timestamps. */
#define TOOL_WORDS                                                                                 \
    "another, bz, conflict, conflicted, dist, dpkg, e, gz, n, of, r, rpmnew, rpmsave, swo, swp, "  \
    "t, ucf, xz, z, zst"

static struct str get_extension(const char *name)
{
    const char *dot = strrchr(name, '.');
    return str_from(dot && dot != name ? dot + 1 : "");
}

/* No backup tool produces these extensions: users.json is not a copy of the file `users`. */
static bool is_content_extension(struct str extension)
{
    return str_list_has(STR("avif, css, csv, docx, gif, htm, html, ico, jpeg, jpg, js, json, md, "
                            "mjs, mp3, mp4, pdf, png, svg, txt, wasm, webm, webp, woff, woff2, "
                            "xlsx, xml, yaml, yml"),
                        extension);
}

/* Whether every run of letters in `text` is a backup word or `extension`. */
static bool has_only_backup_words(struct str text, struct str extension)
{
    while (text.length) {
        struct str word = {text.data, 0};
        while (word.length < text.length && isalpha((unsigned char)text.data[word.length]))
            word.length++;
        if (word.length && !str_equal_nocase(word, extension) &&
            !str_list_has(STR(BACKUP_SUFFIXES ", " TOOL_WORDS), word))
            return false;
        text = str_skip(text, MAX(word.length, 1));
    }
    return true;
}

/* Whether `name` consists of `base`, backup words, `extension`, digits and punctuation. */
static bool is_decorated(const char *name, struct str base, struct str extension)
{
    for (const char *start = name; base.length && *start; start++) {
        if ((start == name || !isalpha((unsigned char)start[-1])) &&
            strncasecmp(start, base.data, base.length) == 0 &&
            has_only_backup_words((struct str){name, start - name}, extension) &&
            has_only_backup_words(str_from(start + base.length), extension))
            return true;
    }
    return false;
}

/* A manual copy can have any suffix, as in tokens.before-upgrade. */
static bool has_arbitrary_suffix(const char *name, struct str original)
{
    return strncasecmp(name, original.data, original.length) == 0 &&
           !isalpha((unsigned char)name[original.length]) &&
           !is_content_extension(get_extension(name));
}

bool backup_name_matches(const char *name, const char *original)
{
    struct str extension = get_extension(name), original_extension = get_extension(original);
    struct str full_name = str_from(original), stem = full_name;
    stem.length -= original_extension.length ? original_extension.length + 1 : 0;
    if (!full_name.length)
        return false;
    if (has_arbitrary_suffix(name, full_name) || is_decorated(name, full_name, original_extension))
        return true;
    return is_decorated(name, stem, original_extension) &&
           (str_equal_nocase(extension, original_extension) ||
            str_list_has(STR(BACKUP_SUFFIXES), extension));
}

#include "log/credential_name.h"

#include "base/macros.h"

/* A word list has a space before and after each word. */

/* A last word that describes a credential, as in token_type. */
#define METADATA_WORDS                                                                             \
    STR(" type count length limit method version algorithm alg format name policy required "       \
        "enabled expires expiry ttl timeout duration ")

/* Ordinary words that contain a keyword. */
#define ORDINARY_WORDS                                                                             \
    STR(" secretary secretariat tokenize tokenizer tokenized tokenization possession obsession "   \
        "passwordless ")

enum keyword_rule {
    MATCH_ANYWHERE,  /* in any part of the name, unless it has a listed qualifier */
    MATCH_END,       /* at the end of the name, unless it has a listed qualifier */
    MATCH_LAST_WORD, /* as MATCH_END, but within one word, which address_id is not */
};

/* A qualifier is the word, or the part of a word, that precedes the keyword. Only harmless ones are
 * listed, so an unknown name is redacted. */
static const struct keyword {
    struct str text;
    enum keyword_rule rule;
    const char *qualifiers;
} keywords[] = {
    {STR_INITIALIZER("token"), MATCH_ANYWHERE,
     " page next prev previous continuation pagination paging cursor max min num "},
    {STR_INITIALIZER("secret"), MATCH_ANYWHERE, ""},
    {STR_INITIALIZER("passw"), MATCH_ANYWHERE, ""},
    {STR_INITIALIZER("passphrase"), MATCH_ANYWHERE, ""},
    {STR_INITIALIZER("credential"), MATCH_ANYWHERE, ""},
    {STR_INITIALIZER("signature"), MATCH_ANYWHERE, ""},
    {STR_INITIALIZER("session"), MATCH_ANYWHERE, ""},
    {STR_INITIALIZER("assertion"), MATCH_ANYWHERE, ""},
    {STR_INITIALIZER("saml"), MATCH_ANYWHERE, ""},
    {STR_INITIALIZER("key"), MATCH_END,
     " sort sorting order group partition range row column primary foreign unique index cache "
     "lookup search filter query field object item start end next page cursor shard routing dedup "
     "idempotency public pub project issue category tag label meta translation locale "
     "lang message config setting feature flag short shortcut hot mon don tur hoc joc whis "},
    {STR_INITIALIZER("code"), MATCH_END,
     " zip post postal country state region area city airport currency language lang locale status "
     "error response result return exit http product item category color colour tax sort source "
     "promo bar qr geo byte op short en de uni vs "},
    {STR_INITIALIZER("pass"), MATCH_END, " by com encom sur over under tres multi low high band "},
    {STR_INITIALIZER("auth"), MATCH_END, ""},
    {STR_INITIALIZER("authorization"), MATCH_END, ""},
    {STR_INITIALIZER("pwd"), MATCH_END, ""},
    {STR_INITIALIZER("sig"), MATCH_END, ""},
    {STR_INITIALIZER("jwt"), MATCH_END, ""},
    {STR_INITIALIZER("otp"), MATCH_END, ""},
    {STR_INITIALIZER("hmac"), MATCH_END, ""},
    {STR_INITIALIZER("bearer"), MATCH_END, ""},
    {STR_INITIALIZER("verifier"), MATCH_END, ""},
    {STR_INITIALIZER("ticket"), MATCH_END, " support "},
    {STR_INITIALIZER("sessid"), MATCH_END, ""},
    {STR_INITIALIZER("sid"), MATCH_LAST_WORD, " clas addres busines proces statu new "},
};

void credential_name_append(struct credential_name *name, char byte)
{
    char letter = str_lower(byte);
    if (letter < 'a' || letter > 'z') {
        name->is_inside_word = false;
        return;
    }
    if (name->length == CREDENTIAL_NAME_LIMIT) {
        name->length /= 2;
        memcpy(name->letters, name->letters + name->length, name->length);
        memcpy(name->starts_word, name->starts_word + name->length, name->length);
    }
    bool is_uppercase = letter != byte;
    name->starts_word[name->length] =
        !name->is_inside_word || (is_uppercase && name->lowercase_run >= 2);
    name->letters[name->length++] = letter;
    name->lowercase_run = is_uppercase ? 0 : name->lowercase_run + 1;
    name->is_inside_word = true;
}

static bool has_word(struct str list, struct str word)
{
    char pattern[CREDENTIAL_NAME_LIMIT + 2] = " ";
    *str_copy_to(pattern + 1, word) = ' ';
    return memmem(list.data, list.length, pattern, word.length + 2) != nullptr;
}

/* The letters from the start of a word up to index `end`; empty if `end` is 0. */
static struct str get_word_before(const struct credential_name *name, size_t end)
{
    size_t start = end ? end - 1 : 0;
    while (start && !name->starts_word[start])
        start--;
    return (struct str){name->letters + start, end - start};
}

static struct str get_word_at(const struct credential_name *name, size_t index)
{
    size_t end = index + 1;
    while (end < name->length && !name->starts_word[end])
        end++;
    return get_word_before(name, end);
}

/* For a keyword that starts at `index` in the name. */
static bool is_sensitive_use(const struct credential_name *name, const struct keyword *keyword,
                             size_t index)
{
    bool is_at_end = index + keyword->text.length == name->length;
    bool is_listed = has_word(str_from(keyword->qualifiers), get_word_before(name, index));
    switch (keyword->rule) {
    case MATCH_ANYWHERE:
        return !is_listed && !has_word(ORDINARY_WORDS, get_word_at(name, index)) &&
               !has_word(METADATA_WORDS, get_word_before(name, name->length));
    case MATCH_END:
        return is_at_end && !is_listed;
    case MATCH_LAST_WORD:
        return is_at_end && !is_listed &&
               get_word_before(name, name->length).length >= keyword->text.length;
    }
    return true;
}

bool credential_name_is_sensitive(const struct credential_name *name)
{
    for (const struct keyword *keyword = keywords; keyword < keywords + COUNT_OF(keywords);
         keyword++) {
        if (keyword->text.length > name->length)
            continue;
        size_t last_index = name->length - keyword->text.length;
        for (size_t index = keyword->rule == MATCH_ANYWHERE ? 0 : last_index; index <= last_index;
             index++)
            if (name->letters[index] == keyword->text.data[0] &&
                memcmp(name->letters + index, keyword->text.data, keyword->text.length) == 0 &&
                is_sensitive_use(name, keyword, index))
                return true;
    }
    return false;
}

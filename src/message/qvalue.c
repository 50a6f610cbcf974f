#include "message/qvalue.h"

#include "base/macros.h"

static unsigned parse_weight(struct str text)
{
    uint64_t integer_part = 0, weight = 0;
    struct str integer_text = str_cut(&text, '.');
    text = str_prefix(text, 3);
    if ((integer_text.length && !str_parse_number(integer_text, &integer_part)) ||
        (text.length && !str_parse_number(text, &weight)))
        return 0;
    for (size_t digits = text.length; digits < 3; digits++)
        weight *= 10;
    return integer_part ? 1000 : weight;
}

bool qvalue_next(struct str *list, struct str *name, unsigned *weight)
{
    struct str item;
    if (!str_list_next(list, &item))
        return false;
    *name = str_trim(str_cut(&item, ';'));
    *weight = 1000;
    while (item.data) {
        struct str value = str_cut(&item, ';');
        if (str_equal_nocase(str_trim(str_cut(&value, '=')), STR("q")))
            *weight = parse_weight(str_trim(value));
    }
    return true;
}

unsigned qvalue_get_weight(struct str list, struct str name)
{
    struct str item;
    for (unsigned weight; qvalue_next(&list, &item, &weight);)
        if (str_equal_nocase(item, name))
            return weight;
    return 0;
}

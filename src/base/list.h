/* An intrusive, circular, doubly linked list. A head needs list_init; an item's link may start
 * zeroed. */
#pragma once

#include "base/macros.h"

struct list {
    struct list *next, *previous;
};

/* clang-format off */
#define LIST_INITIALIZER(head) {&(head), &(head)}
/* clang-format on */

/* The struct that embeds `link` at `offset`, or nullptr if `link` is the list's head. */
static inline void *list_get_item(const struct list *head, struct list *link, size_t offset)
{
    return link == head ? nullptr : (char *)link - offset;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a name being declared. */
#define LIST_ITEM_AT(link, item, head, member)                                                     \
    list_get_item(head, link, offsetof(typeof(*item), member))

/* Declares `item` as a pointer to each `type` that is linked into the list by `member`. */
#define list_for_each(type, item, head, member)                                                    \
    for (typeof(type) *item = LIST_ITEM_AT((head)->next, item, head, member); item;                \
         item = LIST_ITEM_AT(item->member.next, item, head, member))

/* The body may remove `item`, and no other item. */
#define list_for_each_safe(type, item, head, member)                                               \
    for (typeof(type) *item = LIST_ITEM_AT((head)->next, item, head, member), *next_item;          \
         item && (next_item = LIST_ITEM_AT(item->member.next, item, head, member), true);          \
         item = next_item)
/* NOLINTEND(bugprone-macro-parentheses) */

static inline void list_init(struct list *head)
{
    head->next = head->previous = head;
}

static inline bool list_is_empty(const struct list *head)
{
    return head->next == head;
}

static inline bool list_is_linked(const struct list *link)
{
    return link->next != nullptr;
}

static inline void list_append(struct list *head, struct list *link)
{
    link->next = head;
    link->previous = head->previous;
    head->previous->next = link;
    head->previous = link;
}

/* Does nothing to an item that is in no list. */
static inline void list_remove(struct list *link)
{
    if (!list_is_linked(link))
        return;
    link->previous->next = link->next;
    link->next->previous = link->previous;
    link->next = link->previous = nullptr;
}

/* Removes and returns the first link, or nullptr. */
static inline struct list *list_shift(struct list *head)
{
    struct list *first = head->next;
    if (first == head)
        return nullptr;
    head->next = first->next;
    first->next->previous = head;
    first->next = first->previous = nullptr;
    return first;
}

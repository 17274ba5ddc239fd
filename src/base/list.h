/* An intrusive, circular, doubly linked list. A node that is in no list points to itself. */
#pragma once

#include "base/compiler.h"

struct list {
    struct list *next;
    struct list *prev;
};

static inline void list_init(struct list *list)
{
    list->next = list;
    list->prev = list;
}

static inline bool list_empty(const struct list *list)
{
    return list->next == list;
}

static inline bool list_linked(const struct list *node)
{
    return node->next != node;
}

static inline void list_append(struct list *list, struct list *node)
{
    struct list *last = list->prev;

    node->next = list;
    node->prev = last;
    last->next = node;
    list->prev = node;
}

static inline void list_prepend(struct list *list, struct list *node)
{
    list_append(list->next, node);
}

/* Does nothing if the node is in no list. */
static inline void list_remove(struct list *node)
{
    node->next->prev = node->prev;
    node->prev->next = node->next;
    list_init(node);
}

/* Precondition: the list is not empty. */
static inline struct list *list_shift(struct list *list)
{
    struct list *first = list->next;

    list->next = first->next;
    first->next->prev = list;
    list_init(first);
    return first;
}

/* Moves all of `from` to the end of `list`. */
static inline void list_splice(struct list *list, struct list *from)
{
    if (list_empty(from))
        return;
    from->next->prev = list->prev;
    list->prev->next = from->next;
    from->prev->next = list;
    list->prev = from->prev;
    list_init(from);
}

#define list_first(list, type, member) container_of((list)->next, type, member)
#define list_pop(list, type, member) container_of(list_shift(list), type, member)

/* The body may remove `node`, and no other. */
#define list_for_each(node, head)                                                                  \
    for (struct list * (node) = (head)->next, *node##_next = (node)->next; (node) != (head);       \
         (node) = node##_next, node##_next = (node)->next)

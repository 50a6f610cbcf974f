#include "base/error_message.h"

#include <stdarg.h>
#include <stdio.h>

bool error_message_set(struct error_message *error_message, const char *format, ...)
{
    struct error_message next;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(next.text, sizeof next.text, format, arguments);
    va_end(arguments);
    *error_message = next;
    return false;
}

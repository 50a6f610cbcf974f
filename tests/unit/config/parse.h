/* The config parsing helper for the tests in this directory. */
#pragma once

#include "../check.h"
#include "config/config.h"

#define INI_PATH "/etc/site/a.ini"
#define LISTENER "[listen main]\naddress = 127.0.0.1:80\n"
#define ROUTE "[route /other]\napi = health\n"

static inline struct config *parse_config(const char *text)
{
    struct error_message error_message;
    struct config *config = config_parse(str_from(text), STR(INI_PATH), &error_message);
    if (!config)
        fail_msg("%s\nin:\n%s", error_message.text, text);
    return config;
}

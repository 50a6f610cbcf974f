/* Recognises the names that editors, sed, cp, logrotate and file managers give to copies. */
#pragma once

/* Whether the file name `name` is `original` or derived from it, in any letter case. For users.txt:
 * users.txt.bak, users.txt~, .users.txt.swp, old-users.txt, users (1).txt and users.old. Not
 * active-users.txt or users.json. */
bool backup_name_matches(const char *name, const char *original);

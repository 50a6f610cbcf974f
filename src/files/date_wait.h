/* wget -N and curl -z discard a 200 unless its Last-Modified is later than the date that they sent.
 * A file that changed in the current second has no such date yet, so their request waits for the
 * next second. Loop thread only. */
#pragma once

#include "files/lookup.h"

/* For a file with `shares_date`: true if the request has to wait. The lookup is then retried when
 * the second has ended. */
[[nodiscard]] bool date_wait_start(struct lookup *lookup);

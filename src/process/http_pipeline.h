#pragma once

/* Registers the request phases and output stages. Once per worker, before routes are opened. */
void http_pipeline_register(void);

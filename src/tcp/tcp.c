#include "tcp/tcp.h"

#include "codec/digest.h"
#include "tcp/session.h"
#include "upstream/upstream.h"

#include <stdlib.h>

static bool open_session_kind(struct section_state *section, struct error_message *error_message)
{
    const struct tcp_config *config = section->config;
    if (config->upstream.backends.count == 0) {
        section->kind = config->service == TCP_ECHO ? &echo_kind : &sha256_kind;
        return config->service == TCP_ECHO || digests_init(error_message);
    }
    section->kind = &relay_kind;
    section->balancer =
        upstream_open(&config->upstream, (struct str){}, (struct secret){}, error_message);
    return section->balancer != nullptr;
}

bool tcp_open(struct service *service, const struct listener_config *listener,
              struct error_message *error_message)
{
    const struct tcp_config *config = listener->tcp;
    struct deadline_queue *idle =
        deadline_queue_get_shared(config->idle_timeout, connection_on_deadline);
    struct section_state *section = idle ? malloc(sizeof *section) : nullptr;
    if (!section)
        return error_message_set(error_message, "out of memory");
    *section = (struct section_state){
        .config = config,
        .idle_timeout_queue = idle,
        .open_count = stats_open(METRIC_TCP_CONNECTIONS, config->name),
        .outcomes = stats_open(METRIC_TCP_OUTCOMES, config->name),
        .bytes = stats_open(METRIC_TCP_BYTES, config->name),
    };
    *service =
        (struct service){.config = listener, .on_accept = session_accept, .context = section};
    section->session_counter = session_counter_open(config->name, error_message);
    return section->session_counter && open_session_kind(section, error_message);
}

void tcp_close(struct service *service)
{
    struct section_state *section = service->context;
    upstream_close(section->balancer);
    free(section);
}

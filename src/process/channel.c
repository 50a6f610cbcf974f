#include "process/channel.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

struct message_header {
    uint32_t type, listener, slot;
};

union control_buffer {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

bool channel_send(int channel, struct message message, int descriptor)
{
    struct message_header header = {message.type, message.listener, message.slot};
    struct iovec parts[] = {{&header, sizeof header},
                            {(char *)message.text.data, message.text.length}};
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
    union control_buffer control = {.bytes = {}};
    if (descriptor >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof descriptor);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
        packet.msg_control = &control;
        packet.msg_controllen = sizeof control;
    }
    return TEMP_FAILURE_RETRY(sendmsg(channel, &packet, MSG_NOSIGNAL)) >= 0;
}

int channel_receive(int channel, struct message *message, int *descriptor, int flags)
{
    static char text[CHANNEL_MAX_TEXT_SIZE + 1];
    struct message_header header;
    struct iovec parts[] = {{&header, sizeof header}, {text, CHANNEL_MAX_TEXT_SIZE}};
    union control_buffer control;
    struct msghdr packet = {.msg_iov = parts,
                            .msg_iovlen = COUNT_OF(parts),
                            .msg_control = &control,
                            .msg_controllen = descriptor ? sizeof control : 0};
    ssize_t count = TEMP_FAILURE_RETRY(recvmsg(channel, &packet, flags | MSG_CMSG_CLOEXEC));
    if (count < (ssize_t)sizeof header)
        return count < 0 ? errno : EPIPE;
    if (packet.msg_flags & (MSG_TRUNC | MSG_CTRUNC))
        return packet.msg_flags & MSG_TRUNC ? EMSGSIZE : EMFILE;
    size_t length = count - sizeof header;
    text[length] = '\0';
    *message = (struct message){header.type, header.listener, {header.slot}, {text, length}};
    if (descriptor) {
        *descriptor = -1;
        if (CMSG_FIRSTHDR(&packet))
            memcpy(descriptor, CMSG_DATA(&control.header), sizeof *descriptor);
    }
    return 0;
}

int channel_create_memfd(struct str bytes)
{
    int memfd = memfd_create("reactord-message", MFD_CLOEXEC);
    if (memfd < 0 || pwrite(memfd, bytes.data, bytes.length, 0) == (ssize_t)bytes.length)
        return memfd;
    close(memfd);
    return -1;
}

bool channel_read_memfd(int memfd, struct buffer *bytes)
{
    int error = buffer_read(bytes, memfd, SIZE_MAX);
    close(memfd);
    return error == 0;
}

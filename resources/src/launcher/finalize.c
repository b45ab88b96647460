/* Preloaded into ranks, because MPICH 4.0 over UCX's TCP transport deadlocks in MPI_Finalize, under any
 * launcher. Each rank closes its endpoints, which takes an answer from every peer, and then blocks in a
 * PMI barrier, where it no longer answers the slower ranks.
 *
 * This takes the place of that close. It waits at a barrier of its own, and answers meanwhile. After
 * that every message has arrived, and the endpoints can go when MPICH destroys their worker.
 */
#include <dlfcn.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

/* How UCX's own structure begins. */
struct endpoint {
    void *worker;
};

void *ucp_disconnect_nb(struct endpoint *endpoint) {
    static const char request[] = "cmd=barrier_in\n";
    static int has_waited;
    if (has_waited) return NULL;
    has_waited = 1;

    void *library = dlopen("libucp.so.0", RTLD_LAZY | RTLD_NOLOAD);
    unsigned (*progress)(void *) = library ? dlsym(library, "ucp_worker_progress") : NULL;
    const char *descriptor = getenv("PMI_FD");
    if (!progress || !descriptor) return NULL;

    struct pollfd channel = {.fd = atoi(descriptor), .events = POLLIN};
    if (write(channel.fd, request, sizeof request - 1) < 0) return NULL;
    while (poll(&channel, 1, progress(endpoint->worker) ? 0 : 1) < 1) continue;
    char answer = 0;
    while (answer != '\n' && read(channel.fd, &answer, 1) == 1) continue;
    return NULL;
}

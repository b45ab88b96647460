/* Preloaded into ranks. An MPI library that is built for PMIx alone finds no server here, and then takes each rank for
 * a whole job of one, which succeeds with a wrong result. These are the calls with which such libraries start.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void refuse_lone_ranks(void) {
    static const char cause[] =
        "potluck: this MPI library starts only through PMIx, so each rank would run as a job of its own; "
        "use one that speaks PMI-1, such as Debian's or conda-forge's MPICH\n";
    const char *ranks = getenv("POTLUCK_RANKS");
    /* A rank may run a launcher of its own, which is then the server. */
    if (!ranks || !strcmp(ranks, "1") || getenv("PMIX_NAMESPACE")) return;
    _exit(write(STDERR_FILENO, cause, sizeof cause - 1) < 0 ? 2 : 1);
}

/* A library that Python has loaded is not among the next ones. */
static void *original(const char *library, const char *name) {
    void *loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    return dlsym(loaded ? loaded : RTLD_NEXT, name);
}

/* Open MPI 5, and MPICH as Ubuntu builds it. */
int PMIx_Init(void *process, void *info, size_t count) {
    refuse_lone_ranks();
    int (*init)(void *, void *, size_t) = original("libpmix.so.2", "PMIx_Init");
    return init ? init(process, info, count) : -1;
}

/* Open MPI 3 and 4. Their `mpirun` calls it too, but has not loaded the MPI library. */
int orte_init(int *argc, char ***argv, unsigned flags) {
    if (dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD)) refuse_lone_ranks();
    int (*init)(int *, char ***, unsigned) = original("libopen-rte.so.40", "orte_init");
    return init ? init(argc, argv, flags) : -1;
}

/* Sorts integers across the ranks of an MPI job. Each rank makes a share of the keys, sends each key
 * to the rank that owns its range, and sorts what it receives.
 *
 *     mpicc -O2 -o sort sort.c
 *     potluck run --ranks 4 ./sort 8600000
 */
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static int rank, ranks;

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) {
        fprintf(stderr, "rank %d is out of memory\n", rank);
        exit(1);
    }
    return memory;
}

/* A key depends only on its index, so any number of ranks gives the same answer. */
static uint32_t key_at(uint64_t index) { return (uint32_t)((index * index * 0x9e3779b97f4a7c15u) >> 32); }

static int owner_of(uint32_t key) { return (int)(((uint64_t)key * ranks) >> 32); }

static int compare(const void *a, const void *b) {
    uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

/* Where each rank's keys begin, and after those, the number of them all. */
static int *offsets_of(const int *counts) {
    int *offsets = allocate(ranks + 1, sizeof *offsets);
    for (int other = 0; other < ranks; other++) offsets[other + 1] = offsets[other] + counts[other];
    return offsets;
}

/* Returns the keys that this rank owns, and their number in `owned`. */
static uint32_t *exchange(uint64_t first, uint64_t end, int *owned) {
    int *sending = allocate(ranks, sizeof(int)), *receiving = allocate(ranks, sizeof(int));
    for (uint64_t index = first; index < end; index++) sending[owner_of(key_at(index))]++;
    MPI_Alltoall(sending, 1, MPI_INT, receiving, 1, MPI_INT, MPI_COMM_WORLD);

    int *from = offsets_of(sending), *next = offsets_of(sending), *to = offsets_of(receiving);
    uint32_t *made = allocate(end - first, sizeof *made), *keys = allocate(to[ranks], sizeof *keys);
    for (uint64_t index = first; index < end; index++) made[next[owner_of(key_at(index))]++] = key_at(index);
    MPI_Alltoallv(made, sending, from, MPI_UINT32_T, keys, receiving, to, MPI_UINT32_T, MPI_COMM_WORLD);

    *owned = to[ranks];
    free(sending), free(receiving), free(from), free(next), free(to), free(made);
    return keys;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    char *rest = "";
    uint64_t count = argc == 2 ? strtoull(argv[1], &rest, 10) : 0;
    if (count == 0 || count > INT32_MAX || *rest) {
        fprintf(stderr, "usage: sort COUNT, with COUNT from 1 to %d\n", INT32_MAX);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }

    int owned, through;
    uint32_t *keys = exchange(count * rank / ranks, count * (rank + 1) / ranks, &owned);
    qsort(keys, owned, sizeof *keys, compare);

    /* The checksum weighs each key by its place in the whole order. */
    MPI_Scan(&owned, &through, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    uint64_t share = 0, checksum;
    for (int index = 0; index < owned; index++) share += (uint64_t)(through - owned + index + 1) * keys[index];
    MPI_Reduce(&share, &checksum, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("sorted %" PRIu64 " keys on %d ranks, checksum %" PRIu64 "\n", count, ranks, checksum);

    free(keys);
    MPI_Finalize();
    return 0;
}

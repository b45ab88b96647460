/* Has the first GPU in sight fill some of its memory, and reads that back. It needs the driver, and no toolkit. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 1024, PATTERN = 0x7450 };

static void *driver;

static void *entry(const char *name) {
    void *found = dlsym(driver, name);
    if (!found) {
        fprintf(stderr, "the driver has no %s\n", name);
        exit(1);
    }
    return found;
}

static void check(const char *name, int status) {
    if (!status) return;
    const char *error = NULL;
    ((int (*)(int, const char **))entry("cuGetErrorName"))(status, &error);
    fprintf(stderr, "%s failed with %s (%d)\n", name, error ? error : "an unknown error", status);
    exit(1);
}

#define CALL(name, types, ...) check(#name, ((int(*) types)entry(#name))(__VA_ARGS__))

int main(void) {
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    int count, device;
    char model[128];
    void *context;
    unsigned long long memory;
    unsigned words[WORDS] = {0};
    CALL(cuInit, (unsigned), 0);
    CALL(cuDeviceGetCount, (int *), &count);
    CALL(cuDeviceGet, (int *, int), &device, 0);
    CALL(cuDeviceGetName, (char *, int, int), model, sizeof model, device);
    CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, device);
    CALL(cuCtxSetCurrent, (void *), context);
    CALL(cuMemAlloc_v2, (unsigned long long *, size_t), &memory, sizeof words);
    CALL(cuMemsetD32_v2, (unsigned long long, unsigned, size_t), memory, PATTERN, WORDS);
    CALL(cuMemcpyDtoH_v2, (void *, unsigned long long, size_t), words, memory, sizeof words);
    for (int index = 0; index < WORDS; index++) {
        if (words[index] != PATTERN) {
            fprintf(stderr, "the GPU gave back other data than it was to write\n");
            return 1;
        }
    }
    if (count != 1) {
        fprintf(stderr, "it saw %d GPUs, where it holds one\n", count);
        return 1;
    }
    printf("%s\n", model);
    return 0;
}

/* Stands in for libcuda.so.1. Like the real one, it names a thread through /proc, and counts the GPUs that it can open. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NO_DEVICE = 100, OPERATING_SYSTEM = 304 };

static int count, minor;

int cuInit(unsigned flags) {
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/comm", gettid());
    int name = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (flags || name < 0 || write(name, "cuda", 4) != 4 || close(name)) return OPERATING_SYSTEM;
    for (int number = 0; number < 8; number++) {
        snprintf(path, sizeof path, "/dev/nvidia%d", number);
        if (close(open(path, O_RDWR)) == 0) count++, minor = number;
    }
    return count && close(open("/dev/nvidiactl", O_RDWR)) == 0 ? 0 : NO_DEVICE;
}

int cuGetErrorName(int status, const char **name) {
    *name = status == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_OPERATING_SYSTEM";
    return 0;
}

int cuDeviceGetCount(int *found) { return *found = count, 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char *name, int room, int device) { return snprintf(name, room, "mock %d", minor + device), 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = &count, device; }
int cuCtxSetCurrent(void *context) { return context != &count; }
int cuMemAlloc_v2(void **memory, size_t bytes) { return !(*memory = malloc(bytes)); }
int cuMemcpyDtoH_v2(void *to, void *from, size_t bytes) { return !memcpy(to, from, bytes); }

int cuMemsetD32_v2(unsigned *memory, unsigned word, size_t words) {
    while (words--) memory[words] = word;
    return 0;
}

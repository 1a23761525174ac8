/* A driver library for the real pynvml to load. GPU 0 answers everything, GPU 1 is under MIG with
   little supported, and GPU 2 has fallen off the bus. GPU 3 is denied to this process, and GPU 4
   has a name that is not text. Like an older driver, it has no TemperatureV.
   With -DMIG it also lists the instances of GPU 1, in the first and the last of three slots.
   With -DRESERVED_MIB=N it has MemoryInfo_v2, by which that much of the 1 GiB in use is its own.
   With -DSTART_SECONDS=N it takes that long to start. */
#include <stdio.h>
#include <unistd.h>

#ifndef START_SECONDS
#define START_SECONDS 0
#endif

enum { OK = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, GPU_IS_LOST = 15 };
typedef unsigned long long u64;
static int gpus[] = {0, 1, 2, 3, 4}, instances[] = {10, 11, 12};

int nvmlInitWithFlags(unsigned flags) { return sleep(START_SECONDS), OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 5, OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **gpu) {
    if (index == 3) return NO_PERMISSION;
    return index == 2 ? GPU_IS_LOST : (*gpu = &gpus[index], OK);
}
int nvmlDeviceGetUUID(int *gpu, char *out, unsigned size) {
    if (*gpu >= 10) return snprintf(out, size, "MIG-%d", *gpu - 10), OK;
    return snprintf(out, size, "GPU-%d", *gpu), OK;
}
int nvmlDeviceGetName(int *gpu, char *out, unsigned size) {
    if (*gpu >= 10) return snprintf(out, size, "A100 MIG 1g.10gb"), OK;
    return snprintf(out, size, *gpu == 4 ? "\xf8" : "A100"), OK;
}
int nvmlDeviceGetMemoryInfo(int *gpu, u64 *total_free_used) {
    total_free_used[0] = 80ULL << 30, total_free_used[1] = 79ULL << 30, total_free_used[2] = 1 << 30;
    return *gpu ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetUtilizationRates(int *gpu, unsigned *rates) {
    return rates[0] = 93, rates[1] = 40, *gpu ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetPowerUsage(int *gpu, unsigned *milliwatts) { return *milliwatts = 251500, OK; }
int nvmlDeviceGetTemperature(int *gpu, unsigned sensor, unsigned *out) { return *out = 61, OK; }
int nvmlDeviceGetTotalEccErrors(int *gpu, unsigned type, unsigned counter, u64 *out) {
    return *out = 2, *gpu ? NOT_SUPPORTED : OK;
}

#ifdef RESERVED_MIB
typedef struct { unsigned version; u64 total, reserved, free, used; } Memory;
int nvmlDeviceGetMemoryInfo_v2(int *gpu, Memory *memory) {
    memory->total = 80ULL << 30, memory->free = 79ULL << 30;
    memory->reserved = RESERVED_MIB << 20, memory->used = (1024 - RESERVED_MIB) << 20;
    return *gpu ? NOT_SUPPORTED : OK;
}
#endif

#ifdef MIG
int nvmlDeviceGetMigMode(int *gpu, unsigned *current, unsigned *pending) {
    return *current = *pending = *gpu == 1, OK;
}
int nvmlDeviceGetMaxMigDeviceCount(int *gpu, unsigned *count) { return *count = 3, OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(int *gpu, unsigned slot, int **instance) {
    return slot == 1 ? NOT_FOUND : (*instance = &instances[slot], OK);
}
#endif

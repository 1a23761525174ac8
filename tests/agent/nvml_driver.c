/* A driver library for the real pynvml to load. GPU 0 answers everything, GPU 1 is under MIG with
   little supported, and GPU 2 has fallen off the bus. Like an older driver, it has no TemperatureV. */
#include <stdio.h>

enum { OK = 0, NOT_SUPPORTED = 3, GPU_IS_LOST = 15 };
typedef unsigned long long u64;
static int gpus[] = {0, 1};

int nvmlInitWithFlags(unsigned flags) { return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 3, OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **gpu) {
    return index == 2 ? GPU_IS_LOST : (*gpu = &gpus[index], OK);
}
int nvmlDeviceGetUUID(int *gpu, char *out, unsigned size) {
    return snprintf(out, size, "GPU-%d", *gpu), OK;
}
int nvmlDeviceGetName(int *gpu, char *out, unsigned size) { return snprintf(out, size, "A100"), OK; }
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

/* A driver library whose answers a test can change while it runs. They are files in the folder
   SCRIPT, named QUESTION.GPU or QUESTION.GPU.GPU. A file holds a number, and a negative one is an
   error code. With no file, the question is not supported. `listed.0` has a bit for each GPU that
   the driver lists, and the file `open` exists while the library is in use. */
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, NVLINK = 2, RECOVERY_ACTION = 230, INSTANCE = 100 };
typedef intptr_t Gpu;
typedef struct { unsigned id, scope; int64_t time, latency; unsigned type, result; uint64_t value; } Field;

static int ask(const char *question, Gpu gpu, Gpu other, unsigned *out) {
    char path[4096];
    int value = -NOT_SUPPORTED;
    snprintf(path, sizeof path, other < 0 ? "%s/%s.%d" : "%s/%s.%d.%d", SCRIPT, question, (int)gpu, (int)other);
    FILE *file = fopen(path, "r");
    if (file) (void)!fscanf(file, "%d", &value), fclose(file);
    return value < 0 ? -value : (*out = value, OK);
}
static int failure(const char *question, Gpu gpu) {
    unsigned unused;
    int result = ask(question, gpu, -1, &unused);
    return result == NOT_SUPPORTED ? OK : result;
}

int nvmlInitWithFlags(unsigned flags) {
    return failure("init", 0) ?: (fclose(fopen(SCRIPT "/open", "w")), OK);
}
int nvmlShutdown(void) { return unlink(SCRIPT "/open"), OK; }
int nvmlDeviceGetCount_v2(unsigned *count) {
    unsigned listed = 0;
    int result = ask("listed", 0, -1, &listed);
    return *count = __builtin_popcount(listed), result;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu *gpu) {
    unsigned listed = 0, hangs;
    ask("listed", 0, -1, &listed);
    while (index--) listed &= listed - 1;
    *gpu = __builtin_ctz(listed);
    while (ask("hangs", *gpu, -1, &hangs) == OK && hangs) fclose(fopen(SCRIPT "/hung", "w")), usleep(1000);
    return failure("handle", *gpu);
}
int nvmlDeviceGetUUID(Gpu gpu, char *out, unsigned size) {
    return snprintf(out, size, gpu < INSTANCE ? "GPU-%d" : "MIG-%d", (int)gpu), OK;
}
int nvmlDeviceGetName(Gpu gpu, char *out, unsigned size) {
    return snprintf(out, size, gpu < INSTANCE ? "H100" : "H100 MIG 3g.40gb"), OK;
}
int nvmlDeviceGetMigMode(Gpu gpu, unsigned *current, unsigned *pending) { return ask("mig", gpu, -1, current); }
int nvmlDeviceGetMaxMigDeviceCount(Gpu gpu, unsigned *count) { return *count = 2, OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Gpu gpu, unsigned slot, Gpu *instance) {
    return *instance = INSTANCE + 10 * gpu + slot, OK;
}

int nvmlDeviceGetTotalEccErrors(Gpu gpu, unsigned type, unsigned counter, uint64_t *out) {
    return *out = 0, ask(type == 1 && counter == 0 ? "ecc" : "other", gpu, -1, (unsigned *)out);
}
int nvmlDeviceGetRemappedRows(Gpu gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    return ask("remap_pending", gpu, -1, pending) == OK ? OK : ask("remap_failed", gpu, -1, failed);
}
int nvmlDeviceGetRetiredPagesPendingStatus(Gpu gpu, unsigned *pending) { return ask("retiring", gpu, -1, pending); }
int nvmlDeviceGetFieldValues(Gpu gpu, int count, Field *field) {
    field->result = ask(field->id == RECOVERY_ACTION ? "action" : "other", gpu, -1, (unsigned *)&field->value);
    return OK;
}

int nvmlDeviceGetP2PStatus(Gpu one, Gpu other, unsigned capability, unsigned *status) {
    return ask(capability == NVLINK ? "nvlink" : "other", one, other, status);
}
int nvmlDeviceGetTopologyCommonAncestor(Gpu one, Gpu other, unsigned *level) { return ask("pcie", one, other, level); }

/* A stand-in for NVML with one GPU, following the declarations in NVIDIA's nvml.h. */
#include <string.h>

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { *device = device; return index; }
int nvmlDeviceGetName(void *device, char *name, unsigned size) { strncpy(name, "Fake", size); return 0; }
int nvmlDeviceGetPowerUsage(void *device, unsigned *milliwatts) { *milliwatts = 250000; return 0; }
int nvmlDeviceGetUtilizationRates(void *device, unsigned *rates) { rates[0] = 75; return 0; }

/* Total, free and used. */
int nvmlDeviceGetMemoryInfo(void *device, unsigned long long *bytes) { bytes[2] = 1ull << 30; return 0; }

/* A version, then total, reserved, free and used. */
int nvmlDeviceGetMemoryInfo_v2(void *device, unsigned long long *bytes) { bytes[4] = 1ull << 30; return 0; }

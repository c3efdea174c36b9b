// A CUDA driver that runs nothing. It defines the functions that NVIDIA's cuda.h declares, so the compiler checks their
// signatures and versioned names, returns the errors that their documentation lists, and records each launch.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop
#include <stdint.h>
#include <string.h>

constexpr int kDeviceCount = 2, kMaxRecords = 4096, kRecordedWords = 4, kMaxContextDepth = 8;

struct CUctx_st {};
struct CUmod_st {
  CUcontext context;
  bool is_ptx;
};
struct CUfunc_st {
  CUmod_st module;
  char name[64];
  unsigned max_shared_bytes;
};

// `_Record` and `_State` in stub_driver.py mirror these structs.
struct Record {
  const char* name;
  int64_t device, is_ptx, grid[3], block[3], shared_bytes;
  CUstream stream;
  int64_t words[kRecordedWords];  // the start of the kernel's parameter
};
struct State {
  int64_t is_recording, launch_status, module_count, launch_count;
  Record records[kMaxRecords];
};
__attribute__((visibility("default"))) State stub_state;

static bool is_initialized;
static CUctx_st primary_contexts[kDeviceCount];
static thread_local CUcontext context_stack[kMaxContextDepth + 1];  // entry 0 is null
static thread_local int context_depth;

CUresult cuGetErrorName(CUresult status, const char** name) {
  *name = status == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES ? "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES" : nullptr;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned flags) {
  is_initialized |= flags == 0;
  return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

// A handle differs from its ordinal, so that a caller cannot confuse the two.
constexpr CUdevice kFirstDevice = 100;

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  if (!is_initialized) return CUDA_ERROR_NOT_INITIALIZED;
  *device = kFirstDevice + ordinal;
  return unsigned(ordinal) < kDeviceCount ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (unsigned(device - kFirstDevice) >= kDeviceCount) return CUDA_ERROR_INVALID_DEVICE;
  *context = &primary_contexts[device - kFirstDevice];
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = context_stack[context_depth];
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (uintptr_t(context - primary_contexts) >= kDeviceCount || context_depth == kMaxContextDepth)
    return CUDA_ERROR_INVALID_CONTEXT;
  context_stack[++context_depth] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (!context_depth) return CUDA_ERROR_INVALID_CONTEXT;
  *context = context_stack[context_depth--];
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (!context_depth) return CUDA_ERROR_INVALID_CONTEXT;
  const bool is_cubin = !memcmp(image, "\177ELF", 4);
  if (!is_cubin && !strstr(static_cast<const char*>(image), ".entry")) return CUDA_ERROR_INVALID_IMAGE;
  *module = new CUmod_st{context_stack[context_depth], !is_cubin};
  __atomic_add_fetch(&stub_state.module_count, 1, __ATOMIC_RELAXED);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  if (module->context != context_stack[context_depth]) return CUDA_ERROR_INVALID_CONTEXT;
  *function = new CUfunc_st{*module, {}, 48 << 10};
  strncpy((*function)->name, name, sizeof CUfunc_st::name - 1);
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || unsigned(value) > 99 << 10)
    return CUDA_ERROR_INVALID_VALUE;
  function->max_shared_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** parameters,
                        void** extra) {
  const CUcontext context = context_stack[context_depth];
  if (!context) return CUDA_ERROR_INVALID_CONTEXT;
  if (function->module.context != context) return CUDA_ERROR_INVALID_HANDLE;
  if (!grid_x || !grid_y || !grid_z || shared_bytes > function->max_shared_bytes || !parameters || extra)
    return CUDA_ERROR_INVALID_VALUE;
  if (stub_state.launch_status) return CUresult(stub_state.launch_status);
  const int64_t index = __atomic_fetch_add(&stub_state.launch_count, 1, __ATOMIC_RELAXED);
  if (stub_state.is_recording && index < kMaxRecords) {
    Record& record = stub_state.records[index];
    record = {function->name, context - primary_contexts, function->module.is_ptx, {grid_x, grid_y, grid_z},
              {block_x, block_y, block_z}, shared_bytes, stream};
    memcpy(record.words, parameters[0], sizeof record.words);
  }
  return CUDA_SUCCESS;
}

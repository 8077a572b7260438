// A libcuda.so.1 for tests that runs the real kernel sources on the host, so that cuda-bindings,
// PyCUDA and the whole GPU pipeline run unchanged with no GPU. It is strict where a GPU is
// unforgiving: a call needs a current context, new memory is garbage, copies are bounds-checked,
// and queued work runs only when something waits for it, so a missing wait reads stale data.
// While any thread captures a graph, it refuses every call that waits for the whole context.
// ADVENTRT_HOST_DRIVER is the CUDA version that it serves, in the driver's form: 12060 for 12.6.
// It says nothing of races between a kernel's threads, or of speed.
#include <dlfcn.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "kernels_on_host.h"

namespace {

enum Status { kOk = 0, kInvalidValue = 1, kInvalidDevice = 101, kInvalidImage = 200, kNoContext = 201,
              kNotFound = 500, kNotReady = 600, kNotSupported = 801, kDuringCapture = 900 };
using Work = std::function<void()>;
using Graph = std::vector<Work>;
using Clock = std::chrono::steady_clock;

struct Stream {
    std::deque<Work> queue;
    Graph* capture = nullptr;
};
struct Mark {  // one recording of an event
    Stream* stream;
    std::atomic<bool> reached{false};
    Clock::time_point when;
};
using Event = std::shared_ptr<Mark>;

constexpr int kGuardBytes = 256;
constexpr char kGarbage = char(0xCD);
std::mutex state;             // guards the two containers and every queue
std::recursive_mutex runner;  // held while queued work runs
std::map<char*, size_t> allocations;
std::set<Stream*> streams;
std::atomic<int> live_objects{0}, captures{0}, graph_launches{0};
thread_local int context_depth = 0;
char the_context, the_module;

// The CUDA version from which a function's name stands for its _v2, as in cudaTypedefs.h.
const std::map<std::string, int> kSecondFormSince = {
    {"cuMemAlloc", 3020},        {"cuMemFree", 3020},          {"cuMemcpyHtoD", 3020},
    {"cuMemcpyHtoDAsync", 3020}, {"cuMemcpyDtoHAsync", 3020},  {"cuMemcpyDtoDAsync", 3020},
    {"cuCtxPushCurrent", 4000},  {"cuCtxPopCurrent", 4000},    {"cuStreamDestroy", 4000},
    {"cuEventDestroy", 4000},    {"cuStreamBeginCapture", 10010}, {"cuDevicePrimaryCtxRelease", 11000},
    {"cuGetProcAddress", 12000}, {"cuEventElapsedTime", 12080},
    {"cuCtxGetDevice", 13000},   {"cuCtxSynchronize", 13000},
};

int served_version() {
    const char* text = std::getenv("ADVENTRT_HOST_DRIVER");
    return text ? std::atoi(text) : 13020;
}

int enqueue(Stream* stream, Work work) {
    if (!context_depth) return kNoContext;
    std::lock_guard lock(state);
    if (!streams.count(stream)) return kInvalidValue;
    stream->capture ? stream->capture->push_back(work) : stream->queue.push_back(work);
    return kOk;
}

bool run_next(Stream* stream) {
    std::unique_lock lock(state);
    if (stream->queue.empty()) return false;
    const Work work = std::move(stream->queue.front());
    stream->queue.pop_front();
    lock.unlock();
    work();
    return true;
}

void reach(const Event& mark) {
    std::lock_guard lock(runner);
    while (mark && !mark->reached && run_next(mark->stream)) {}
}

bool allocated(const void* address, size_t size) {
    std::lock_guard lock(state);
    auto block = allocations.upper_bound((char*)address);
    return block != allocations.begin() && (--block, (char*)address + size <= block->first + block->second);
}

int allocate(char** address, size_t size) {
    if (!context_depth) return kNoContext;
    if (captures) return kDuringCapture;
    if (!size) return kInvalidValue;
    *address = (char*)std::memset(std::malloc(size + kGuardBytes), kGarbage, size + kGuardBytes);
    std::lock_guard lock(state);
    allocations[*address] = size, ++live_objects;
    return kOk;
}

int release(char* address) {
    if (!context_depth) return kNoContext;
    if (captures) return kDuringCapture;
    std::lock_guard lock(state);
    const auto block = allocations.extract(address);
    if (!block) return kInvalidValue;
    for (int i = 0; i < kGuardBytes; ++i)
        if (address[block.mapped() + i] != kGarbage) return kInvalidValue;  // a kernel wrote past the end
    std::free(address), --live_objects;
    return kOk;
}

int copy(void* to, const void* from, size_t size, Stream* stream, bool in_bounds) {
    return in_bounds ? enqueue(stream, [=] { std::memcpy(to, from, size); }) : kInvalidValue;
}

template <class T>
int give(T* to, T value) { return *to = value, kOk; }
template <class T>
int create(T** to, T value = {}) { return context_depth ? (++live_objects, give(to, new T(value))) : kNoContext; }
template <class T>
int destroy(T* object) { return context_depth ? (--live_objects, delete object, kOk) : kNoContext; }

}  // namespace

extern "C" {

int host_driver_live_objects() { return live_objects; }
int host_driver_graph_launches() { return graph_launches; }

int cuGetProcAddress_v2(const char* name, void** function, int version, unsigned long long, int* found) {
    if (version > served_version()) return *function = nullptr, kInvalidValue;
    const auto since = kSecondFormSince.find(name);
    const bool second_form = since != kSecondFormSince.end() && version >= since->second;
    Dl_info self;
    dladdr(&the_context, &self);
    void* library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    *function = dlsym(library, (std::string(name) + (second_form ? "_v2" : "")).c_str());
    if (!*function) *function = (void*)+[] { return int(kNotSupported); };
    if (found) *found = 0;
    return kOk;
}

int cuInit(unsigned) { return kOk; }
int cuGetExportTable(void** table, const void*) { return *table = nullptr, kNotSupported; }  // NVRTC asks
int cuDriverGetVersion(int* version) { return give(version, served_version()); }
int cuGetErrorString(int, const char** text) { return give(text, "refused by the host driver"); }
int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDeviceGet(int* device, int ordinal) { return ordinal ? kInvalidDevice : give(device, 0); }
int cuDeviceGetName(char* name, int size, int) { return std::strncpy(name, "Host driver", size), kOk; }
int cuDeviceGetAttribute(int* value, int attribute, int) { return give(value, attribute == 75 ? 8 : attribute == 76 ? 7 : 0); }
int cuDeviceComputeCapability(int* major, int* minor, int) { return *major = 8, *minor = 7, kOk; }

int cuDevicePrimaryCtxRetain(char** context, int) { return give(context, &the_context); }
int cuDevicePrimaryCtxRelease_v2(int) { return kOk; }
int cuCtxPushCurrent_v2(char* context) { return context == &the_context ? (++context_depth, kOk) : kNoContext; }
int cuCtxPopCurrent_v2(char** context) { return context_depth ? (--context_depth, give(context, &the_context)) : kNoContext; }
int cuCtxGetDevice(int* device) { return context_depth ? give(device, 0) : kNoContext; }
int cuCtxSynchronize() {
    if (!context_depth) return kNoContext;
    if (captures) return kDuringCapture;
    std::lock_guard lock(runner);
    for (Stream* stream : (std::lock_guard(state), std::set(streams)))
        while (run_next(stream)) {}
    return kOk;
}

int cuModuleLoadData(char** module, const char* image) {
    if (!context_depth) return kNoContext;
    if (captures) return kDuringCapture;
    return std::memcmp(image, "\177ELF", 4) ? kInvalidImage : (++live_objects, give(module, &the_module));
}
int cuModuleLoadDataEx(char** module, const char* image, unsigned, void*, void** values) {
    if (values) values[1] = values[3] = nullptr;  // PyCUDA reads its two log sizes back from here
    return cuModuleLoadData(module, image);
}
int cuModuleUnload(char*) { return !context_depth ? kNoContext : captures ? kDuringCapture : (--live_objects, kOk); }
int cuModuleGetFunction(Kernel** kernel, char*, const char* name) {
    return kernels.count(name) ? give(kernel, &kernels[name]) : kNotFound;
}
int cuFuncSetBlockShape(Kernel*, int, int, int) { return kOk; }
int cuLaunchKernel(Kernel* kernel, int grid_x, int grid_y, int grid_z, int block_x, int block_y, int block_z,
                   unsigned, Stream* stream, void** parameters, void** extra) {
    if (grid_x < 1 || grid_y < 1 || grid_y > 65535 || block_x > 1024 || grid_z * block_y * block_z != 1) return kInvalidValue;
    const Work thread = (*kernel)(parameters ? parameters[0] : extra[1]);
    return enqueue(stream, [=] { run_grid(thread, {grid_x, grid_y}, block_x); });
}
int cuLaunchHostFunc(Stream* stream, void (*function)(void*), void* data) { return enqueue(stream, [=] { function(data); }); }

int cuMemAlloc_v2(char** address, size_t size) { return allocate(address, size); }
int cuMemHostAlloc(char** address, size_t size, unsigned) { return allocate(address, size); }
int cuMemFree_v2(char* address) { return release(address); }
int cuMemFreeHost(char* address) { return release(address); }
int cuMemcpyHtoD_v2(void* to, void* from, size_t size) { return allocated(to, size) ? (std::memcpy(to, from, size), kOk) : kInvalidValue; }
int cuMemcpyHtoDAsync_v2(void* to, void* from, size_t size, Stream* stream) { return copy(to, from, size, stream, allocated(to, size)); }
int cuMemcpyDtoHAsync_v2(void* to, void* from, size_t size, Stream* stream) { return copy(to, from, size, stream, allocated(from, size)); }
int cuMemcpyDtoDAsync_v2(void* to, void* from, size_t size, Stream* stream) {
    return copy(to, from, size, stream, allocated(to, size) && allocated(from, size));
}
int cuMemsetD8Async(void* to, unsigned char value, size_t size, Stream* stream) {
    return allocated(to, size) ? enqueue(stream, [=] { std::memset(to, value, size); }) : kInvalidValue;
}

int cuStreamCreate(Stream** stream, unsigned) {
    if (const int status = create(stream)) return status;
    std::lock_guard lock(state);
    return streams.insert(*stream), kOk;
}
int cuStreamDestroy_v2(Stream* stream) {
    std::lock_guard lock(state);
    return stream->queue.empty() ? (streams.erase(stream), destroy(stream)) : kNotReady;
}
int cuStreamWaitEvent(Stream* stream, Event* event, unsigned) { return enqueue(stream, [mark = *event] { reach(mark); }); }

int cuEventCreate(Event** event, unsigned) { return create(event); }
int cuEventDestroy_v2(Event* event) { return destroy(event); }
int cuEventRecord(Event* event, Stream* stream) {
    (*event = std::make_shared<Mark>())->stream = stream;
    return enqueue(stream, [mark = *event] { mark->when = Clock::now(), mark->reached = true; });
}
int cuEventSynchronize(Event* event) { return reach(*event), kOk; }
int cuEventElapsedTime(float* ms, Event* start, Event* end) {
    if (!*start || !*end || !(*start)->reached || !(*end)->reached) return kNotReady;
    return give(ms, std::chrono::duration<float, std::milli>((*end)->when - (*start)->when).count());
}
int cuEventElapsedTime_v2(float* ms, Event* start, Event* end) { return cuEventElapsedTime(ms, start, end); }

int cuStreamBeginCapture_v2(Stream* stream, int) { return stream->capture ? kDuringCapture : (++captures, create(&stream->capture)); }
int cuStreamEndCapture(Stream* stream, Graph** graph) { return --captures, *graph = stream->capture, stream->capture = nullptr, kOk; }
int cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long) { return create(executable, *graph); }
int cuGraphDestroy(Graph* graph) { return destroy(graph); }
int cuGraphExecDestroy(Graph* graph) { return destroy(graph); }
int cuGraphLaunch(Graph* graph, Stream* stream) {
    ++graph_launches;
    return enqueue(stream, [steps = *graph] { for (const Work& step : steps) step(); });
}

}  // extern "C"

/* The CUDA driver and NVRTC as one library, for a machine without a GPU. See `run.py`.

   A source goes through the real NVRTC, which must accept it. What is loaded and run is the same source,
   compiled for the host. Fresh memory holds no zeros, and a write past a block's end is fatal. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <mutex>
#include <sstream>
#include <string>

namespace {

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NOT_FOUND = 500 };
const size_t CAPACITY = size_t(2) << 30, FENCE = 256;
const int POISON = 0x7B;

std::recursive_mutex mutex;
std::map<uint64_t, size_t> blocks;
size_t used;
thread_local int contexts;

#define ENTER \
    if (contexts == 0) return INVALID_CONTEXT; \
    const std::lock_guard<std::recursive_mutex> guard(mutex)

void check_fence(uint64_t start, size_t size)
{
    for (size_t k = 0; k < FENCE; k++)
        if (((const char *)start)[size + k] != POISON) fputs("a kernel wrote past a block\n", stderr), abort();
}

struct Temporary {
    std::string path = std::string(getenv("EMULATOR_FOLDER")) + "/XXXXXX";
    explicit Temporary(const std::string &contents = "")
    {
        close(mkstemp(&path[0]));
        std::ofstream(path) << contents;
    }
    ~Temporary() { unlink(path.c_str()); }
    std::string read() const { return (std::ostringstream() << std::ifstream(path).rdbuf()).str(); }
};

struct Program { std::string source, log, image; };
struct Words { uint64_t w[500]; };
struct Kernel { void (*run)(Words); void (*become)(unsigned, unsigned, unsigned, unsigned); };
struct Module { void *library; std::map<std::string, Kernel> kernels; };

template <class... Args> int real(const char *name, Args... args)
{
    static void *const library = dlopen(getenv("EMULATOR_NVRTC"), RTLD_NOW);
    return ((int (*)(Args...))dlsym(library, name))(args...);
}

}

extern "C" {

int nvrtcVersion(int *major, int *minor) { return real("nvrtcVersion", major, minor); }
int nvrtcCreateProgram(Program **program, const char *source) { return *program = new Program{source, "", ""}, 0; }
int nvrtcDestroyProgram(Program **program) { return delete *program, 0; }
int nvrtcGetProgramLogSize(Program *program, size_t *size) { return *size = program->log.size() + 1, 0; }
int nvrtcGetProgramLog(Program *program, char *log) { return strcpy(log, program->log.c_str()), 0; }
int nvrtcGetCUBINSize(Program *program, size_t *size) { return *size = program->image.size(), 0; }
int nvrtcGetCUBIN(Program *program, char *image) { return program->image.copy(image, -1), 0; }

int nvrtcCompileProgram(Program *program, int count, const char **options)
{
    const Temporary source(program->source), library, log;
    void *checked;
    size_t size;
    real("nvrtcCreateProgram", &checked, program->source.c_str(), "arbelos.cu", 0, nullptr, nullptr);
    const int code = real("nvrtcCompileProgram", checked, count, options);
    real("nvrtcGetProgramLogSize", checked, &size);
    program->log.resize(size);
    real("nvrtcGetProgramLog", checked, &program->log[0]);
    real("nvrtcDestroyProgram", &checked);
    if (code) return code;

    const std::string command = "c++ -std=c++17 -w -ffp-contract=off -shared -fPIC -nodefaultlibs -include '" DEVICE_HEADER
        "' -x c++ '" + source.path + "' -lm -lgcc -o '" + library.path + "' 2>'" + log.path + "'";
    const bool has_failed = system(command.c_str()) != 0;
    const std::string bytes = library.read();
    size = bytes.size();
    program->log = log.read();
    program->image = std::string((const char *)&size, sizeof size) + bytes;
    return has_failed ? 6 : 0;
}

int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGet(int *device, int) { return *device = 0; }
int cuDeviceGetAttribute(int *value, int attribute, int) { return *value = attribute == 75 ? 9 : 0, 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int) { return *bytes = CAPACITY, 0; }
int cuDevicePrimaryCtxRetain(void **context, int) { return *context = &used, 0; }
int cuCtxPushCurrent_v2(void *context) { return context == &used ? contexts++, 0 : INVALID_CONTEXT; }
int cuCtxPopCurrent_v2(void **) { return contexts--, 0; }
int cuCtxSynchronize() { ENTER; return 0; }
int cuStreamQuery(void *) { ENTER; return 0; }
int cuGetErrorString(int, const char **text) { return *text = "an error of the emulator", 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { ENTER; return *free = CAPACITY - used, *total = CAPACITY, 0; }

int cuMemAlloc_v2(uint64_t *pointer, size_t size)
{
    ENTER;
    if (size == 0) return INVALID_VALUE;
    if (size > CAPACITY - used) return OUT_OF_MEMORY;
    *pointer = (uint64_t)memset(aligned_alloc(256, (size + FENCE + 255) / 256 * 256), POISON, size + FENCE);
    used += blocks[*pointer] = size;
    return 0;
}

int cuMemFree_v2(uint64_t pointer)
{
    ENTER;
    if (!blocks.count(pointer)) return INVALID_VALUE;
    check_fence(pointer, blocks[pointer]);
    used -= blocks[pointer];
    blocks.erase(pointer);
    return free((void *)pointer), 0;
}

int cuMemcpyHtoD_v2(void *to, const void *from, size_t size) { ENTER; return memcpy(to, from, size), 0; }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) { ENTER; return memcpy(to, from, size), 0; }
int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t size, void *) { ENTER; return memcpy(to, from, size), 0; }
int cuMemsetD8Async(void *to, unsigned char byte, size_t size, void *) { ENTER; return memset(to, byte, size), 0; }

int cuModuleLoadData(Module **module, const size_t *image)
{
    ENTER;
    const Temporary file(std::string((const char *)(image + 1), *image));
    void *const library = dlopen(file.path.c_str(), RTLD_NOW);
    if (!library) return fputs(dlerror(), stderr), INVALID_IMAGE;
    return *module = new Module{library, {}}, 0;
}

int cuModuleUnload(Module *module) { ENTER; return dlclose(module->library), delete module, 0; }

int cuModuleGetFunction(Kernel **kernel, Module *module, const char *name)
{
    ENTER;
    *kernel = &module->kernels[name];
    (*kernel)->run = (decltype(Kernel::run))dlsym(module->library, name);
    (*kernel)->become = (decltype(Kernel::become))dlsym(module->library, "become_thread");
    return (*kernel)->run ? 0 : NOT_FOUND;
}

int cuLaunchKernel(Kernel *kernel, unsigned grid, unsigned, unsigned, unsigned threads, unsigned, unsigned, unsigned,
                   void *, Words **parameters, void **)
{
    ENTER;
    if (grid == 0 || threads > 1024) return INVALID_VALUE;
    // A GPU promises no order.
    const uint64_t count = (uint64_t)grid * threads, is_backwards = getenv("EMULATOR_BACKWARDS") != nullptr;
    for (uint64_t k = 0; k < count; k++) {
        const uint64_t thread = is_backwards ? count - 1 - k : k;
        kernel->become(thread % threads, threads, thread / threads, grid);
        kernel->run(**parameters);
    }
    for (const auto &[start, size] : blocks) check_fence(start, size);
    return 0;
}

}

// A user's plugin library, for building engines with. Macros choose its name, its kind and its faults.

#include <dlfcn.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "tensorrt.h"

namespace {

// The environment variable `name` makes a step "crash", or "hang" once it has written its process id to $HANGING.
void step(char const* name) {
    char const* fault = std::getenv(name);
    if (!fault) return;
    if (*fault == 'c') std::raise(SIGSEGV);
    if (FILE* file = std::fopen(std::getenv("HANGING"), "w")) std::fprintf(file, "%d\n", getpid()), std::fclose(file);
    for (;;) pause();
}

struct Names {
    static constexpr char const *name = NAME, *version = VERSION, *space = SPACE;
};

trt::Field const fieldList[] = {{"factor", nullptr, trt::FieldType(1), 1}, {"mode", nullptr, trt::FieldType(5), 1}};
trt::Fields const fields{2, fieldList};

struct Plugin final : trt::Plugin, trt::Core, trt::Build, trt::Runtime {
    float factor = 1;
    trt::Field field{};
    trt::Fields stored{};

    trt::Interface* capability(trt::Capability kind) noexcept override {
        if (kind == trt::Capability::core) return static_cast<trt::Core*>(this);
        if (kind == trt::Capability::build) return static_cast<trt::Build*>(this);
        return static_cast<trt::Runtime*>(this);
    }
    trt::Plugin* clone() noexcept override { return new Plugin(*this); }
    trt::Plugin* attachToContext(void*) noexcept override { return clone(); }
    char const* name() const noexcept override { return Names::name; }
    char const* version() const noexcept override { return Names::version; }
    char const* space() const noexcept override { return Names::space; }
    char const* metadata() noexcept override { return nullptr; }
    int32_t outputCount() const noexcept override { return 1; }
    int32_t outputTypes(int32_t* out, int32_t, int32_t const* in, int32_t) const noexcept override {
        return *out = *in, 0;
    }
    int32_t outputShapes(trt::Shape const* in, int32_t, trt::Shape const*, int32_t, trt::Shape* out, int32_t,
        trt::ExpressionBuilder&) noexcept override {
        return *out = *in, 0;
    }
    bool supportsFormat(int32_t at, trt::TensorRange const* tensors, int32_t, int32_t) noexcept override {
        return tensors[at].tensor.format == trt::linearFormat;
    }
    int32_t configure(trt::TensorRange const*, int32_t, trt::TensorRange const*, int32_t) noexcept override {
        return step("FAULT_IN_BUILD"), 0;
    }
    size_t workspaceSize(trt::TensorRange const*, int32_t, trt::TensorRange const*, int32_t) const noexcept override {
        return 1 << 20;
    }
    int32_t onShapeChange(trt::Tensor const*, int32_t, trt::Tensor const*, int32_t) noexcept override { return 0; }
    int32_t enqueue(
        trt::Tensor const*, trt::Tensor const*, void const* const*, void* const*, void*, void*) noexcept override {
        return 1;
    }
    trt::Fields const* fieldsToSerialize() noexcept override {
        field = {"factor", &factor, trt::FieldType(1), 1};
        return &(stored = {1, &field});
    }
};

#ifdef V2
// Only the creator: TensorRT-RTX never gets as far as a plugin.
struct Creator final : trt::Interface {
    trt::Info info() const noexcept override { return {"PLUGIN CREATOR_V1"}; }
    virtual char const* name() const noexcept { return Names::name; }
    virtual char const* version() const noexcept { return Names::version; }
    virtual trt::Fields const* fieldNames() noexcept { return &fields; }
    virtual void* create(char const*, trt::Fields const*) noexcept { return nullptr; }
    virtual void* deserialize(char const*, void const*, size_t) noexcept { return nullptr; }
    virtual void setSpace(char const*) noexcept {}
    virtual char const* space() const noexcept { return Names::space; }
};
#else
struct Creator final : trt::Creator {
    char const* name() const noexcept override { return Names::name; }
    char const* version() const noexcept override { return Names::version; }
    char const* space() const noexcept override { return Names::space; }
    trt::Fields const* fieldNames() noexcept override { return &fields; }
    trt::Plugin* create(char const*, trt::Fields const* given, trt::Phase) noexcept override {
        auto* plugin = new Plugin;
        for (int32_t at = 0; at < given->count; ++at)
            if (auto field = given->fields[at]; field.name[0] == 'f' && field.data)
                plugin->factor = *static_cast<float const*>(field.data);
        return plugin;
    }
};
#endif

trt::Interface* const creators[] = {(step("FAULT_IN_LOAD"), new Creator)};

#ifdef REGISTERS_ITSELF
// What REGISTER_TENSORRT_PLUGIN does. registerCreator is the ninth slot of TensorRT-RTX's registry.
bool const registered = [] {
    void* tensorrt = dlopen("libtensorrt_rtx.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void* registry = reinterpret_cast<void* (*)()>(dlsym(tensorrt, "getPluginRegistry"))();
    using Register = bool (*)(void*, trt::Interface*, char const*);
    return (*static_cast<Register**>(registry))[8](registry, creators[0], Names::space);
}();
#endif

} // namespace

#ifdef LISTS_CREATORS
extern "C" trt::Interface* const* getCreators(int32_t& count) { return count = 1, creators; }
extern "C" void setLoggerFinder(void*) {}
#endif

#ifdef NEEDS_A_SYMBOL
extern "C" int missing_from_every_library;
int* needed = &missing_from_every_library;
#endif

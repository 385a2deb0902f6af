// TensorRT's logger and plugin registry. Unlike the plugin interfaces, their layouts differ between TensorRT 10 and the
// releases after it, so they are called by slot number.
#pragma once

#include <dlfcn.h>
#include <execinfo.h>

#include <atomic>
#include <cstdio>
#include <mutex>

#include "data_file.h"

namespace onnx2trtplug {

template <typename Result, typename... Arguments>
Result callSlot(void* object, int slot, Arguments... arguments) {
    void** slots = *static_cast<void***>(object);
    return reinterpret_cast<Result (*)(void*, Arguments...)>(slots[slot])(object, arguments...);
}

// The library that holds `address`, if it is one of TensorRT's. The handle is never closed.
inline void* tensorrtAt(void const* address) {
    Dl_info info;
    if (!dladdr(address, &info) || !info.dli_fname) return nullptr;
    std::string_view path = info.dli_fname, name = path.substr(path.rfind('/') + 1);
    bool ours = name.rfind("libnvinfer", 0) == 0 || name.rfind("libtensorrt_rtx", 0) == 0;
    return ours ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
}

inline bool isTensorRT10(void* library) {
    auto version = reinterpret_cast<int32_t (*)()>(library ? dlsym(library, "getInferLibVersion") : nullptr);
    return version && version() / 10000 == 10;
}

class Log {
public:
    static void use(void* loggerFinder) {
        slot = loggerFinder && isTensorRT10(tensorrtAt(*static_cast<void**>(loggerFinder))) ? 0 : versionedSlot;
        finder = loggerFinder;
    }

    // For a library that registered itself, and so is given no finder.
    static void useLibrary(void* library) {
        slot = isTensorRT10(library) ? 0 : versionedSlot;
        getLogger = reinterpret_cast<void* (*)()>(dlsym(library, "getLogger"));
    }

    static void error(char const* layer, char const* problem) noexcept {
        constexpr int32_t severity = 1;
        char message[2048];
        std::snprintf(message, sizeof message, "onnx2trtplug: %s: %s.", layer, problem);
        void* logger = finder ? callSlot<void*>(finder, slot) : getLogger ? getLogger.load()() : nullptr;
        if (logger) callSlot<void>(logger, slot, severity, message);
        else std::fprintf(stderr, "%s\n", message);
    }

private:
    // ILogger and ILoggerFinder each have one method. It came first until they became versioned interfaces.
    static constexpr int versionedSlot = 4;
    static inline std::atomic<int> slot;
    static inline std::atomic<void*> finder;
    static inline std::atomic<void* (*)()> getLogger;
};

// Registers a creator for programs that only open or preload plugin libraries, as Triton Inference Server does.
class SelfRegistration {
public:
    explicit SelfRegistration(trt::Creator* creator) : creator(creator) {
        if (openedByTensorRT()) return; // which will ask for the creators, and refuse one that is registered already
        std::string path = libraryPath();
        char const* preloads = std::getenv("LD_PRELOAD");
        bool preloaded = preloads && std::strstr(preloads, path.c_str() + path.rfind('/') + 1);
        for (char const* name : runtimes) join(dlopen(name, RTLD_LAZY | RTLD_NOLOAD));
        // A preloaded library starts before the program has opened TensorRT.
        for (char const* name : runtimes)
            if (preloaded && registries.empty()) join(dlopen(name, RTLD_LAZY));
        if (!registries.empty()) dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    }

    // For a caller who is about to register the creator itself.
    void withdraw() {
        std::lock_guard lock(mutex);
        for (auto [registry, shift] : registries) callSlot<bool>(registry, deregisterCreator + shift, creator);
        registries.clear();
    }

private:
    static constexpr char const* runtimes[] = {"libnvinfer.so.11", "libnvinfer.so.10", "libtensorrt_rtx.so.1",
        "libnvinfer_lean.so.11", "libnvinfer_lean.so.10"};
    // IPluginRegistry of TensorRT 10 has four more slots, for IPluginV2 creators, before these.
    static constexpr int registerCreator = 8, deregisterCreator = 11, legacySlots = 4;
    trt::Creator* creator;
    std::mutex mutex;
    std::vector<std::pair<void*, int>> registries;

    static bool openedByTensorRT() {
        void* frames[24];
        return std::any_of(frames, frames + backtrace(frames, std::size(frames)), tensorrtAt);
    }

    void join(void* library) {
        auto getRegistry = reinterpret_cast<void* (*)()>(library ? dlsym(library, "getPluginRegistry") : nullptr);
        int shift = isTensorRT10(library) ? legacySlots : 0;
        if (getRegistry && callSlot<bool>(getRegistry(), registerCreator + shift, creator, "")) {
            registries.emplace_back(getRegistry(), shift);
            Log::useLibrary(library);
        }
    }
};

} // namespace onnx2trtplug

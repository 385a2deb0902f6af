#pragma once

#include <stdexcept>
#include <string>

namespace onnx2trtplug {

inline std::string text(std::string value) { return value; }
inline std::string text(long long value) { return std::to_string(value); }

// Throws the parts as one message. The entry points that TensorRT calls catch it and log it.
template <typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Parts const&... parts) {
    throw std::runtime_error((text(parts) + ...));
}

} // namespace onnx2trtplug

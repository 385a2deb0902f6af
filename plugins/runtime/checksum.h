#pragma once

#include <array>
#include <cstdint>
#include <cstring>

namespace onnx2trtplug {

// zlib's CRC-32, sixteen bytes at a step, because data files hold gigabytes.
inline uint32_t crc32(void const* data, size_t size, uint32_t crc = 0) {
    static constexpr auto tables = [] {
        std::array<std::array<uint32_t, 256>, 16> made{};
        for (uint32_t byte = 0; byte < 256; ++byte) {
            uint32_t value = byte;
            for (auto& table : made) {
                for (int bit = 0; bit < 8; ++bit) value = value >> 1 ^ (value & 1 ? 0xEDB88320 : 0);
                table[byte] = value;
            }
        }
        return made;
    }();
    auto bytes = static_cast<uint8_t const*>(data);
    crc = ~crc;
    for (; size >= 16; size -= 16, bytes += 16) {
        uint32_t next = 0;
#pragma GCC unroll 16
        for (int at = 15; at >= 0; --at) next ^= tables[15 - at][bytes[at] ^ (at < 4 ? crc >> 8 * at & 0xFF : 0)];
        crc = next;
    }
    while (size--) crc = crc >> 8 ^ tables[0][(crc ^ *bytes++) & 0xFF];
    return ~crc;
}

} // namespace onnx2trtplug

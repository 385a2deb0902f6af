// Finds and reads the data file that lies beside an engine. onnx2trtplug/lowering/data_file.py writes it.
//
// A section is the magic "O2TPDATA", its size and its CRC-32 as little-endian int64s, and then its contents.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>

#include "plan.h"

namespace onnx2trtplug {

// The path that this library was loaded from.
inline std::string libraryPath() {
    static char const anchor = 0;
    Dl_info info;
    return dladdr(&anchor, &info) && info.dli_fname ? info.dli_fname : "";
}

// A section of an open file. It stays readable if the file is moved or replaced after the engine was loaded.
class SectionFile {
public:
    // TensorRT does not tell a plugin where its engine is, but this library is written beside the engine too.
    explicit SectionFile(Section const& section) : section(section) {
        char const* chosen = std::getenv("ONNX2TRTPLUG_DATA_PATH");
        std::vector<std::string> folders;
        for (std::string_view rest = chosen ? chosen : ""; !rest.empty();) {
            folders.emplace_back(rest.substr(0, rest.find(':')));
            rest.remove_prefix(std::min(folders.back().size() + 1, rest.size()));
        }
        std::string library = libraryPath(), problems;
        folders.push_back(library.substr(0, library.rfind('/')));
        folders.push_back(".");
        for (auto const& folder : folders) {
            path = folder + "/" + section.file;
            char const* problem = open();
            if (!problem) return;
            problems += (problems.empty() ? "" : "; ") + path + " " + problem;
        }
        fail("its data file cannot be used: ", problems,
            ". Put the file that was written with the engine beside this library, or name its folder in "
            "ONNX2TRTPLUG_DATA_PATH");
    }

    // Calls `use(offset, bytes, count)` for each piece. Throws after the last one if the contents are wrong.
    template <typename Use>
    void read(Use use) const {
        std::vector<char> piece(std::min<int64_t>(section.size, 1 << 22));
        uint32_t checksum = 0;
        bool whole = fseeko(file.get(), section.offset + sizeof(Header), SEEK_SET) == 0;
        for (int64_t done = 0; whole && done < section.size; done += piece.size()) {
            piece.resize(std::min<int64_t>(piece.size(), section.size - done));
            whole = std::fread(piece.data(), piece.size(), 1, file.get()) == 1;
            checksum = crc32(piece.data(), piece.size(), checksum);
            use(done, piece.data(), piece.size());
        }
        if (!whole || checksum != section.checksum) fail("its data file ", path, " is damaged. Copy it again");
    }

private:
    struct Header {
        char magic[8];
        int64_t size, checksum;
    };

    struct Close {
        void operator()(FILE* opened) const { std::fclose(opened); }
    };

    Section const& section;
    std::string path;
    std::unique_ptr<FILE, Close> file;

    char const* open() {
        file.reset(std::fopen(path.c_str(), "rbe"));
        if (!file) return errno == ENOENT ? "is missing" : "cannot be opened";
        Header header;
        if (fseeko(file.get(), section.offset, SEEK_SET) != 0 || std::fread(&header, sizeof header, 1, file.get()) != 1)
            return "is cut short";
        if (std::memcmp(header.magic, "O2TPDATA", 8) != 0 || header.size != section.size ||
            header.checksum != section.checksum)
            return "belongs to another engine";
        bool whole = fseeko(file.get(), 0, SEEK_END) == 0 &&
                     ftello(file.get()) >= section.offset + int64_t(sizeof header) + section.size;
        return whole ? nullptr : "is cut short";
    }
};

} // namespace onnx2trtplug

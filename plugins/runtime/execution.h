// What one execution context does on each call: checks the shapes, fills in the arguments, launches.
// After construction nothing here allocates, unless it fails.
#pragma once

#include <optional>

#include "sizes.h"

namespace onnx2trtplug {

class Execution {
public:
    // The device addresses of the plan's lasting buffers, to be set before enqueue.
    std::vector<uint64_t> states, sections;

    explicit Execution(Plan const& plan) : plan(plan), sizes(plan), maps(plan.descriptors.size()) {
        for (auto const& launch : plan.launches)
            parameters.resize(std::max(parameters.size(), launch.arguments.size()));
        pointers.resize(parameters.size());
        for (size_t at = 0; at < plan.expressions.size(); ++at)
            if (plan.expressions[at].kind == Expression::axis) axes.push_back(at);
    }

    Execution(Execution const&) = delete;

    void setProcessors(int64_t count) {
        processors = std::min(count, mostProcessors);
        shaped = false;
    }

    void reshape(trt::Tensor const* in, int32_t inputCount, trt::Tensor const* out) {
        shaped = false;
        sizes.checkInputCount(inputCount);
        for (size_t at = 0; at < plan.inputs.size(); ++at) sizes.checkType("input ", at, plan.inputs[at], in[at]);
        for (size_t at = 0; at < plan.outputs.size(); ++at) sizes.checkType("output ", at, plan.outputs[at], out[at]);
        sizes.evaluate(
            [&](int64_t input, int64_t axis) { return Range{in[input].dims.size[axis], in[input].dims.size[axis]}; },
            {processors, processors});
        for (size_t at = 0; at < plan.inputs.size(); ++at)
            sizes.checkShape("input ", at, plan.inputs[at], in[at].dims, in[at].dims);
        for (size_t at = 0; at < plan.outputs.size(); ++at)
            sizes.checkShape("output ", at, plan.outputs[at], out[at].dims, out[at].dims);
        sizes.checkRequirements();
        for (auto const& launch : plan.launches)
            for (int axis = 0; axis < 3; ++axis)
                if (int64_t limit = axis == 0 ? INT32_MAX : 65535; runs(launch) && size(launch.grid[axis]) > limit)
                    fail("these shapes need ", size(launch.grid[axis]), " blocks on axis ", axis,
                        " of a kernel's grid, and CUDA allows ", limit, ". Use smaller inputs");
        shaped = true;
    }

    // Calls `start(kernel, x, y, z, parameters)` for each launch, after `encode(map, descriptor, address, rows)` for
    // each of its tensor maps whose address or rows have changed.
    template <typename Encode, typename Start>
    void enqueue(trt::Tensor const* in, trt::Tensor const* out, void const* const* inputs, void* const* outputs,
        void* workspace, Encode encode, Start start) {
        if (!current(in)) reshape(in, plan.inputs.size(), out);
        auto word = [&](Argument argument) -> uint64_t {
            switch (auto index = argument.index; argument.kind) {
            case Argument::value: return size(index);
            case Argument::input: return aligned(inputs[index], in[index]);
            case Argument::output: return aligned(outputs[index], out[index]);
            case Argument::workspace: return uint64_t(workspace) + sizes.workspaceOffset(index);
            case Argument::state: return states[index];
            default: return sections[index];
            }
        };
        for (auto const& launch : plan.launches) {
            if (!runs(launch)) continue;
            for (size_t at = 0; at < launch.arguments.size(); ++at) {
                Argument argument = launch.arguments[at];
                if (argument.kind != Argument::descriptor) {
                    parameters[at] = word(argument);
                    pointers[at] = &parameters[at];
                    continue;
                }
                auto const& descriptor = plan.descriptors[argument.index];
                auto& map = maps[argument.index];
                if (std::pair now{word(descriptor.address), size(descriptor.rows)}; map.encodedFor != now) {
                    encode(map.bytes, descriptor, now.first, now.second);
                    map.encodedFor = now;
                }
                pointers[at] = map.bytes;
            }
            start(launch.kernel, size(launch.grid[0]), size(launch.grid[1]), size(launch.grid[2]), pointers.data());
        }
    }

private:
    struct TensorMap {
        alignas(128) char bytes[128];                           // a CUtensorMap
        std::optional<std::pair<uint64_t, int64_t>> encodedFor; // the address and the rows
    };

    Plan const& plan;
    Sizes sizes;
    bool shaped = false;
    int64_t processors = mostProcessors;
    std::vector<Value> axes;
    std::vector<TensorMap> maps;
    std::vector<uint64_t> parameters;
    std::vector<void*> pointers;

    int64_t size(Value value) const { return sizes[value].low; }

    bool runs(Launch const& launch) const {
        return size(launch.when) != 0 && size(launch.grid[0]) > 0 && size(launch.grid[1]) > 0 &&
               size(launch.grid[2]) > 0;
    }

    // A size that depends on data can change with no call of onShapeChange.
    bool current(trt::Tensor const* in) const {
        for (Value axis : axes)
            if (size(axis) != in[plan.expressions[axis].left].dims.size[plan.expressions[axis].right]) return false;
        return shaped;
    }

    // The kernels use 16-byte loads, and a misaligned one would take down the whole CUDA context.
    static uint64_t aligned(void const* address, trt::Tensor const& tensor) {
        if (uint64_t(address) % 16 != 0 && !std::count(tensor.dims.size, tensor.dims.size + tensor.dims.rank, 0))
            fail("a tensor's address is not a multiple of 16");
        return uint64_t(address);
    }
};

} // namespace onnx2trtplug

// Prints the nanoseconds that the library's enqueue takes for a plan, with the driver's launches left out:
// alone, and after the work of a change of shapes. The arguments are the plan, then eight sizes for each input.

#include <chrono>
#include <cstdio>

#include "example_call.h"

using namespace onnx2trtplug;

int main(int, char** arguments) {
    Plan const plan = PlanReader::read(readFile(arguments[1]));
    Execution execution(plan);
    execution.states.resize(plan.states.size());
    execution.sections.resize(plan.sections.size());
    ExampleCall const call(plan, [&](int input, int axis) { return std::atoll(arguments[2 + 8 * input + axis]); });
    auto keepAlive = [](auto... values) {
        ([](auto value) { asm volatile("" : : "r"(value) : "memory"); }(values), ...);
    };
    for (int changing : {0, 1}) {
        constexpr int count = 20000;
        std::vector<double> times;
        while (times.size() < 21) {
            auto start = std::chrono::steady_clock::now();
            for (int made = 0; made < count; ++made) {
                if (changing) execution.reshape(call.in.data(), call.in.size(), call.out.data());
                call.enqueue(execution, keepAlive);
            }
            times.push_back(std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count());
        }
        std::sort(times.begin(), times.end());
        std::printf("%.0f ", times[times.size() / 2] / count);
    }
}

// Prints the nanoseconds that the library's enqueue takes for a plan, with the driver's launches left out:
// with the same shapes in every call, and with other shapes in every call.

#include <chrono>
#include <cstdio>

#include "example_call.h"

using namespace onnx2trtplug;

int main(int, char** paths) {
    Plan const plan = PlanReader::read(readFile(paths[1]));
    Execution execution(plan);
    execution.states.resize(plan.states.size());
    execution.sections.resize(plan.sections.size());
    ExampleCall const calls[] = {{plan, 256}, {plan, 512}};
    auto keepAlive = [](auto... arguments) { ([](auto value) { asm volatile("" : : "r"(value) : "memory"); }(arguments), ...); };
    for (int changing : {0, 1}) {
        constexpr int count = 20000;
        std::vector<double> times;
        while (times.size() < 21) {
            auto start = std::chrono::steady_clock::now();
            for (int call = 0; call < count; ++call) calls[call & changing].enqueue(execution, keepAlive);
            times.push_back(std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count());
        }
        std::sort(times.begin(), times.end());
        std::printf("%.0f ", times[times.size() / 2] / count);
    }
}

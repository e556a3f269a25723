// A second module in the emulator's library, beside the shipped `_cuda_kernels`.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "emulator.h"

void run_planted(const std::string& name, uintptr_t out, int64_t parts);

PYBIND11_MODULE(_controls, module) {
  using emulator::state;
  module.def("reset", [](int order, const std::string& refusal) { state = {emulator::Order(order), 0, refusal, {}}; });
  module.def("current_device", [] { return state.device; });
  module.def("launches", [] {
    std::vector<std::pair<int, uintptr_t>> launches;
    for (const emulator::Launch& launch : state.launches) launches.emplace_back(launch.device, launch.stream);
    return launches;
  });
  module.def("run_planted", run_planted);
}

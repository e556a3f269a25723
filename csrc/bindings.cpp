#include "bind_backend.h"
#include "cpu/backend.h"

PYBIND11_MODULE(_kernels, module) {
  module.def("vector_paths", &asr::cpu::vector_paths);
  asr::bind_backend<asr::cpu::Backend>(module, "CpuBackend").def(pybind11::init<const std::string&, int>());
}

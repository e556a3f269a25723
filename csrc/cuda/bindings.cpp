#include "bind_backend.h"
#include "cuda/backend.h"

PYBIND11_MODULE(_cuda_kernels, module) {
  module.attr("architectures") = ASR_CUDA_ARCHITECTURES;
  module.def("toolkit_version", &asr::cuda::toolkit_version);
  module.def("driver_version", &asr::cuda::driver_version);
  asr::bind_backend<asr::cuda::Backend>(module, "CudaBackend").def(pybind11::init<int, uintptr_t>());
}

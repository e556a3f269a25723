# Builds the CUDA module. It needs neither a GPU nor a driver. The environment chooses:
#
#   ASR_APP_CUDA        unset: NVIDIA's compiler wheels, on Linux.  off: no CUDA.  A folder: that toolkit.
#   ASR_APP_CUDA_ARCHS  such as "80;90". By default, those below that the compiler knows.
#   ASR_APP_STRICT      1: warnings and register spills are errors.
#
# nvcc is called directly, as CMake's CUDA language expects a toolkit's layout, which the wheels do not have.
set(default_architectures 70 75 80 86 89 90 100 120)

set(toolkit "$ENV{ASR_APP_CUDA}")
string(TOLOWER "${toolkit}" choice)
if(choice STREQUAL "off" OR (choice STREQUAL "" AND NOT CMAKE_SYSTEM_NAME STREQUAL "Linux"))
  message(STATUS "Building without CUDA.")
  return()
endif()
if(choice STREQUAL "")
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import sys, pathlib; print(next(t for p in sys.path if (t := pathlib.Path(p, 'nvidia/cu13')).joinpath('bin/nvcc').exists()))"
    OUTPUT_VARIABLE toolkit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
set(nvcc "${toolkit}/bin/nvcc")
if(toolkit STREQUAL "" OR NOT EXISTS "${nvcc}")
  message(FATAL_ERROR "No CUDA compiler was found (ASR_APP_CUDA='$ENV{ASR_APP_CUDA}'). Set ASR_APP_CUDA to a toolkit's "
                      "folder, such as /usr/local/cuda, or to off for a CPU-only build. If it is unset, pip's build "
                      "isolation brings NVIDIA's compiler.")
endif()
find_library(cudart NAMES cudart_static PATHS "${toolkit}" PATH_SUFFIXES lib64 lib lib/${CMAKE_LIBRARY_ARCHITECTURE}
             NO_DEFAULT_PATH NO_CACHE REQUIRED)

execute_process(COMMAND "${nvcc}" --list-gpu-code OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[0-9]+" known "${known}")
# "8.0 9.0", as torch writes them, is accepted too.
string(REPLACE "." "" architectures "$ENV{ASR_APP_CUDA_ARCHS}")
string(REGEX MATCHALL "[0-9]+" architectures "${architectures}")
if("$ENV{ASR_APP_CUDA_ARCHS}" STREQUAL "")
  foreach(architecture IN LISTS default_architectures)
    if(architecture IN_LIST known)
      list(APPEND architectures ${architecture})
    endif()
  endforeach()
elseif(NOT architectures)
  message(FATAL_ERROR "ASR_APP_CUDA_ARCHS='$ENV{ASR_APP_CUDA_ARCHS}' names no architecture; choose among ${known}.")
endif()
list(SORT architectures COMPARE NATURAL)

set(flags -std=c++17 -O3 -Xcompiler=-fPIC,-fvisibility=hidden -ccbin "${CMAKE_CXX_COMPILER}" "-I${PROJECT_SOURCE_DIR}/csrc"
          -Wno-deprecated-gpu-targets)
foreach(architecture IN LISTS architectures)
  if(NOT architecture IN_LIST known)
    message(FATAL_ERROR "ASR_APP_CUDA_ARCHS asks for ${architecture}, but ${nvcc} knows only ${known}.")
  endif()
  list(APPEND flags -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
# The driver can compile the oldest architecture's PTX for any newer card.
list(GET architectures 0 oldest)
list(APPEND flags -gencode=arch=compute_${oldest},code=compute_${oldest})
if("$ENV{ASR_APP_STRICT}")
  list(APPEND flags -Werror=all-warnings -Xptxas=--warn-on-spills,--warning-as-error)
endif()
message(STATUS "Building CUDA kernels for ${architectures} with ${nvcc}.")

file(GLOB sources CONFIGURE_DEPENDS csrc/cuda/*.cu)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  set(object "${CMAKE_CURRENT_BINARY_DIR}/cuda_${name}.o")
  add_custom_command(OUTPUT "${object}" DEPENDS "${source}" DEPFILE "${object}.d" VERBATIM
                     COMMAND "${nvcc}" ${flags} -MD -MF "${object}.d" -c "${source}" -o "${object}")
  list(APPEND objects "${object}")
endforeach()

find_package(Threads REQUIRED)
pybind11_add_module(_cuda_kernels NO_EXTRAS csrc/cuda/bindings.cpp ${objects})
list(JOIN architectures " " built)
target_compile_definitions(_cuda_kernels PRIVATE "ASR_CUDA_ARCHITECTURES=\"${built}\"")
# The runtime is static and private: the module imports with no driver, and beside a torch of any CUDA version.
target_link_libraries(_cuda_kernels PRIVATE "${cudart}" Threads::Threads ${CMAKE_DL_LIBS} rt)
target_link_options(_cuda_kernels PRIVATE LINKER:--exclude-libs,ALL)
install(TARGETS _cuda_kernels DESTINATION asr_app/native)

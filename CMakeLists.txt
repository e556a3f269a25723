cmake_minimum_required(VERSION 3.24)
project(asr_app LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "The kernels use the vector extensions of GCC and Clang; found ${CMAKE_CXX_COMPILER_ID}.")
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP COMPONENTS CXX)

include_directories(csrc)
add_compile_options(-Wall -Wextra)
if("$ENV{ASR_APP_STRICT}")
  add_compile_options(-Werror)
endif()

# NO_EXTRAS: link-time optimisation could move code between instruction sets.
pybind11_add_module(_kernels NO_EXTRAS csrc/bindings.cpp csrc/cpu/backend.cpp csrc/cpu/edit_distance.cpp)
if(OpenMP_CXX_FOUND)
  target_link_libraries(_kernels PRIVATE OpenMP::OpenMP_CXX)
else()
  message(WARNING "This compiler has no OpenMP, so the CPU kernels will use one thread.")
endif()

# One copy of the vectorised kernels for each instruction set; the module chooses among them at run time.
function(add_vector_path name)
  add_library(${name} OBJECT csrc/cpu/kernels.cpp)
  target_compile_definitions(${name} PRIVATE ASR_VECTOR_PATH=${name})
  # No -ffast-math: the kernels rely on infinities and NaN.
  target_compile_options(${name} PRIVATE -fopenmp-simd -fno-math-errno -fno-trapping-math -ffp-contract=fast ${ARGN})
  target_link_libraries(_kernels PRIVATE ${name})
endfunction()

add_vector_path(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_vector_path(avx2 -mavx2 -mfma -mf16c)
  add_vector_path(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mprefer-vector-width=512)
  target_compile_definitions(_kernels PRIVATE ASR_X86_PATHS)
endif()

install(TARGETS _kernels DESTINATION asr_app/native)

include(cmake/cuda.cmake)

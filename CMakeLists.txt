cmake_minimum_required(VERSION 3.25)
project(Serra VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "A tile-kernel language embedded in C++, with jagged tensors built in")

option(SERRA_BUILD_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(SERRA_WERROR "Treat compiler warnings as errors" OFF)

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(SerraTargets)
include(SerraDependencies)
include(SerraMLIR)

# Each library folder adds its objects to libserra, and those that need no compiler to the runtime.
serra_add_library(serra serra)
serra_add_library(serra-runtime runtime)

add_subdirectory(mlir)
add_subdirectory(runtime)
add_subdirectory(dsl)
add_subdirectory(jit)
add_subdirectory(ops)
add_subdirectory(graph)
add_subdirectory(tools/serra)
add_subdirectory(tools/serra-opt)

if(SERRA_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()

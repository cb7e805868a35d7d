# How Serra's own targets are declared.

set(SERRA_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

# Gives a target the project's language level, warnings and output folders. Private headers are
# included by their path from the repository root.
function(serra_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
    -ffunction-sections -fdata-sections $<$<BOOL:${SERRA_WERROR}>:-Werror>)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  if(SERRA_SANITIZE)
    target_compile_options(${target} PRIVATE
      -fsanitize=${SERRA_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer
      # Kernels compiled at run time lack the signature that this check reads before each call.
      $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
    target_link_options(${target} PRIVATE -fsanitize=${SERRA_SANITIZE})
  endif()
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    POSITION_INDEPENDENT_CODE ON
    BUILD_RPATH_USE_ORIGIN ON
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endfunction()

# Declares the calling folder's part of libserra, as the object library serra_<name>.
function(serra_add_component name)
  add_library(serra_${name} OBJECT ${ARGN})
  serra_configure(serra_${name})
  target_include_directories(serra_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/include)
  target_link_libraries(serra_${name} PRIVATE serra_fmt)
  target_link_libraries(serra PRIVATE serra_${name})
  if(NOT name STREQUAL "mlir")
    target_include_directories(serra PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
  endif()
endfunction()

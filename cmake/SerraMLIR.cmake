# Finds LLVM and MLIR 22, and declares what is needed to build against their static libraries.

find_package(MLIR 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)

# Where LLVM was built with its shared library, MLIR's static libraries name that as a dependency.
# Serra is self-contained, so point them at LLVM's static libraries.
llvm_map_components_to_libnames(SERRA_LLVM_LIBRARIES
  AArch64CodeGen AArch64Desc AArch64Info NVPTXCodeGen NVPTXDesc NVPTXInfo
  X86CodeGen X86Desc X86Info OrcJIT Passes)
foreach(library IN LISTS MLIR_ALL_LIBS MLIR_EXPORTED_TARGETS)
  if(TARGET ${library})
    get_target_property(needs ${library} INTERFACE_LINK_LIBRARIES)
    if(needs)
      list(TRANSFORM needs REPLACE "^LLVM$" "${SERRA_LLVM_LIBRARIES}")
      set_target_properties(${library} PROPERTIES INTERFACE_LINK_LIBRARIES "${needs}")
    endif()
  endif()
endforeach()
# Only LLVM's solver interface calls Z3, and nothing here calls that.
get_target_property(needs LLVMSupport INTERFACE_LINK_LIBRARIES)
list(FILTER needs EXCLUDE REGEX "z3")
if(SERRA_STATIC_ZSTD)
  list(TRANSFORM needs REPLACE zstd::libzstd_shared ${SERRA_STATIC_ZSTD})
endif()
set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES "${needs}")

add_library(serra_mlir_headers INTERFACE)
target_include_directories(serra_mlir_headers SYSTEM INTERFACE
  ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/generated)
target_include_directories(serra_mlir_headers INTERFACE ${PROJECT_SOURCE_DIR}/mlir/include)
# Some of MLIR's classes have other members with assertions on, so its headers must match its build.
if(NOT LLVM_ENABLE_ASSERTIONS)
  target_compile_definitions(serra_mlir_headers INTERFACE $<$<CONFIG:Debug>:NDEBUG>)
endif()

# serra_tablegen(<list> <source.td> <output> <flags>...) generates a file under build/generated,
# and appends its path to <list>.
function(serra_tablegen list source output)
  set(path ${PROJECT_BINARY_DIR}/generated/${output})
  get_filename_component(folder ${path} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${path}
    COMMAND ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${ARGN} ${includes}
      -I${PROJECT_SOURCE_DIR} -I${CMAKE_CURRENT_SOURCE_DIR}/include
      ${CMAKE_CURRENT_SOURCE_DIR}/${source}
      --write-if-changed -o ${path} -d ${path}.d
    DEPENDS ${source} DEPFILE ${path}.d VERBATIM)
  set(${list} ${${list}} ${path} PARENT_SCOPE)
endfunction()

# Lets a target include MLIR and the tile dialect, with the heavy headers precompiled: the usual
# ones, or those that follow its name. Its own code is a small share of a kernel's compile time, so
# it is built for a quick build.
function(serra_use_mlir target)
  target_link_libraries(${target} PRIVATE serra_mlir_headers)
  add_dependencies(${target} serra_mlir_generated)
  target_compile_options(${target} PRIVATE ${SERRA_QUICK_BUILD})
  if(ARGN)
    target_precompile_headers(${target} PRIVATE ${ARGN})
  else()
    target_precompile_headers(${target} REUSE_FROM serra_mlir_precompiled)
  endif()
endfunction()

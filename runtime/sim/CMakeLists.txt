# The simulator stands in for libcuda.so.1, and shares no code with the rest of Serra.
file(GLOB sources CONFIGURE_DEPENDS ptx/*.cpp machine/*.cpp isa/*.cpp driver/*.cpp)
add_library(serra-simcuda SHARED ${sources})
serra_configure(serra-simcuda)
target_include_directories(serra-simcuda PUBLIC include)
target_link_libraries(serra-simcuda PRIVATE
  serra_cuda_headers serra_fmt Threads::Threads ${CMAKE_DL_LIBS})
# The host must round exactly where the PTX does, and errno would keep sqrt from vectorising.
target_compile_options(serra-simcuda PRIVATE -ffp-contract=off -fno-math-errno)
target_precompile_headers(serra-simcuda PRIVATE ${SERRA_STANDARD_HEADER})
# Its calls to its own cu* functions must not reach a real driver in the same process.
target_link_options(serra-simcuda PRIVATE LINKER:-Bsymbolic LINKER:--gc-sections LINKER:-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/driver/exports.map)
# cuda.h gives its functions no visibility, so the version script chooses the exports.
set_target_properties(serra-simcuda PROPERTIES CXX_VISIBILITY_PRESET default)
# These load it from their own folder.
if(SERRA_BUILD_COMPILER)
  add_dependencies(serra serra-simcuda)
  add_dependencies(serra-runtime serra-simcuda)
endif()

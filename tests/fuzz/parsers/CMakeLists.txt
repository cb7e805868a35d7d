# serra_add_fuzzer(<name> <source patterns>...) declares bin/serra-fuzz-<name>, for the parser that
# <name>.cpp calls. In the fuzz preset it is a libFuzzer program, made of only those sources, which
# the target fuzz-<name> runs. Elsewhere it is the test fuzz.<name>, which replays its seeds.
if(SERRA_SANITIZE MATCHES fuzzer)
  add_library(serra_fuzz_driver STATIC target.cpp libfuzzer.cpp ../../support/process.cpp)
  add_custom_target(fuzz-all)
else()
  # What has been compiled already, of which the linker takes what each parser needs.
  add_library(serra_fuzz_driver STATIC target.cpp replay.cpp ../../support/process.cpp)
  foreach(part serra_runtime serra_launch serra_tuner_alone serra_jit_support serra_ops
      serra_graph_run serra-simcuda serra_command)
    target_sources(serra_fuzz_driver PRIVATE $<TARGET_OBJECTS:${part}>)
  endforeach()
endif()
serra_configure(serra_fuzz_driver)
target_compile_options(serra_fuzz_driver PRIVATE -O0)
target_link_libraries(serra_fuzz_driver PUBLIC serra_fmt serra_cuda_headers
  nlohmann_json::nlohmann_json TBB::tbb ${SERRA_ZIP_LIBRARY} ${SERRA_ZLIB} ${CMAKE_DL_LIBS})
target_include_directories(serra_fuzz_driver PUBLIC
  $<TARGET_PROPERTY:serra,INTERFACE_INCLUDE_DIRECTORIES>
  $<TARGET_PROPERTY:serra-simcuda,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(serra_fuzz_driver PRIVATE SERRA_TESTS="${PROJECT_SOURCE_DIR}/tests")
target_link_options(serra_fuzz_driver PUBLIC LINKER:--gc-sections)

function(serra_add_fuzzer name)
  set(target serra-fuzz-${name})
  add_executable(${target} ${name}.cpp)
  serra_configure(${target})
  target_link_libraries(${target} PRIVATE serra_fuzz_driver)
  if(NOT TARGET fuzz-all)
    target_compile_options(${target} PRIVATE -O0)
    add_test(NAME fuzz.${name} COMMAND ${target})
    return()
  endif()
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  target_sources(${target} PRIVATE ${sources})
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  # The terminal is lent to one command at a time, so fuzzers do not compete.
  add_custom_target(fuzz-${name} USES_TERMINAL
    COMMAND ${target} -malloc_limit_mb=256 -rss_limit_mb=2048 -timeout=10 -print_final_stats=1
      -entropic_scale_per_exec_time=1 -artifact_prefix=${PROJECT_BINARY_DIR}/${name}-
      ${PROJECT_BINARY_DIR}/corpus/${name})
  add_dependencies(fuzz-all fuzz-${name})
endfunction()

set(errors runtime/lib/error.cpp)
set(tensors ${errors} runtime/cpu/caching_allocator.cpp)
foreach(file copy device dims dtype file jagged layout overlap memory stream tensor)
  list(APPEND tensors runtime/lib/${file}.cpp)
endforeach()
foreach(file capture context driver error_word pool_allocator unified)
  list(APPEND tensors runtime/cuda/${file}.cpp)
endforeach()

serra_add_fuzzer(safetensors runtime/lib/safetensors.cpp ${tensors})
serra_add_fuzzer(pt ${errors} runtime/lib/dtype.cpp tools/serra/indices/index_model.cpp
  tools/serra/indices/pickle.cpp tools/serra/indices/torch_file.cpp)
serra_add_fuzzer(cache jit/lib/cache/entry_format.cpp jit/lib/cache/hash.cpp)
serra_add_fuzzer(ptx runtime/sim/ptx/*.cpp runtime/sim/isa/*.cpp runtime/sim/machine/*.cpp)
serra_add_fuzzer(wrapper ${errors} jit/lib/nvrtc/ptx_module.cpp jit/lib/nvrtc/wrapper.cpp)

# All of the runtime library, since loading a model plans its operators' launches.
serra_add_fuzzer(export jit/lib/autotune/autotuner.cpp)
if(TARGET fuzz-all)
  foreach(part serra_runtime serra_launch serra_ops serra_graph_run)
    get_target_property(sources ${part} SOURCES)
    target_sources(serra-fuzz-export PRIVATE ${sources})
  endforeach()
  target_compile_definitions(serra-fuzz-export PRIVATE SERRA_HAS_COMPILER=false)
else()
  # Operators register their host functions as they load, so nothing asks the linker for them.
  target_sources(serra-fuzz-export PRIVATE $<TARGET_OBJECTS:serra_ops>)
endif()

# The importer builds a graph, so it needs the whole library, which must come before the driver.
serra_add_fuzzer(onnx)
set_target_properties(serra-fuzz-onnx PROPERTIES LINK_LIBRARIES "serra;serra_fuzz_driver")

add_library(serra_fuzz_programs STATIC
  arithmetic.cpp array.cpp control.cpp floats.cpp generator.cpp interval.cpp memory.cpp program.cpp
  ports.cpp rearrange.cpp structure.cpp)
serra_configure(serra_fuzz_programs)
target_compile_options(serra_fuzz_programs PRIVATE -O0)
set_source_files_properties(array.cpp interval.cpp PROPERTIES COMPILE_OPTIONS -O2)
target_link_libraries(serra_fuzz_programs PUBLIC serra serra_fmt)

add_executable(serra-fuzz main.cpp ../support/process.cpp)
serra_configure(serra-fuzz)
target_compile_options(serra-fuzz PRIVATE -O0)
target_link_libraries(serra-fuzz PRIVATE serra_fuzz_programs)

add_test(NAME fuzz COMMAND serra-fuzz --count 100)
add_test(NAME fuzz.products COMMAND serra-fuzz --products --count 40 --device sim:1)
# The vector width, and how 16-bit floats convert, depend on the processor's features.
add_test(NAME fuzz.baseline
  COMMAND serra-fuzz --seed 100 --count 50 --device cpu --cpu-features +sse2)
add_test(NAME fuzz.cuda COMMAND serra-fuzz --seed 150 --count 100 --device cuda)
add_test(NAME fuzz.products.cuda COMMAND serra-fuzz --products --count 100 --device cuda)
set_tests_properties(fuzz.cuda fuzz.products.cuda PROPERTIES LABELS cuda SKIP_RETURN_CODE 77)

serra_add_test(coverage SOURCES coverage_test.cpp LIBRARIES serra_fuzz_programs serra_sim_fixtures)

add_subdirectory(parsers)

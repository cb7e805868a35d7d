find_package(CLI11 REQUIRED)

# All but main, so that tests can reach it.
add_library(serra_command STATIC
  call.cpp case.cpp compare.cpp occupancy.cpp profile.cpp run.cpp table.cpp timing.cpp
  bench/bench.cpp bench/limits.cpp bench/peers.cpp bench/problem.cpp bench/report.cpp
  bench/workload.cpp)
serra_configure(serra_command)
target_link_libraries(serra_command
  PUBLIC serra serra_fmt nlohmann_json::nlohmann_json PRIVATE serra_cuda_headers Threads::Threads)

add_executable(serra-cli main.cpp)
serra_configure(serra-cli)
set_target_properties(serra-cli PROPERTIES OUTPUT_NAME serra)
target_compile_definitions(serra-cli PRIVATE SERRA_VERSION="${PROJECT_VERSION}")
target_link_libraries(serra-cli PRIVATE serra_command CLI11::CLI11)

# These only parse and print, and their libraries take far longer to optimise than they ever run.
set_source_files_properties(main.cpp profile.cpp run.cpp bench/peers.cpp bench/report.cpp
  PROPERTIES COMPILE_OPTIONS -O0)
# The peak must be that of fused multiply-adds, whatever the build type.
set_source_files_properties(bench/limits.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")

foreach(script peers.py peer_forms.py peer_kernels.py)
  configure_file(bench/${script} ${PROJECT_BINARY_DIR}/share/serra/${script} COPYONLY)
endforeach()

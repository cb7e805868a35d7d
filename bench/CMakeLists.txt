# `serra bench`, and the scripts that run its peers.
add_subdirectory(../examples/gallery gallery)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(serra_bench STATIC ${sources})
serra_configure(serra_bench)
target_link_libraries(serra_bench
  PUBLIC serra_command PRIVATE serra_gallery serra_cuda_headers CLI11::CLI11 Threads::Threads)

# These describe and print, and would take far longer to optimise than they ever run.
set_source_files_properties(chart.cpp command.cpp dlrm.cpp measurement.cpp peers.cpp report.cpp summary.cpp
  compiler/compile.cpp compiler/counts.cpp compiler/estimate.cpp compiler/gallery.cpp
  compiler/ports.cpp compiler/specimen.cpp
  embedding/bench.cpp embedding/command.cpp
  sentences/bench.cpp sentences/chart.cpp sentences/command.cpp sentences/report.cpp
  PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(problem.cpp trial.cpp PROPERTIES COMPILE_OPTIONS -O1)
# The loops that kernels are held to get all that a compiler can do for them.
set_source_files_properties(compiler/plain_loops.cpp PROPERTIES COMPILE_OPTIONS -O3)
# The peak must be that of fused multiply-adds, whatever the build type.
set_source_files_properties(limits.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")

file(GLOB scripts CONFIGURE_DEPENDS peers/*.py)
foreach(script ${scripts})
  cmake_path(GET script FILENAME name)
  configure_file(${script} ${PROJECT_BINARY_DIR}/share/serra/${name} COPYONLY)
endforeach()

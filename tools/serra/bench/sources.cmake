file(GLOB_RECURSE sources CONFIGURE_DEPENDS bench/*.cpp)
target_sources(serra_command PRIVATE ${sources})
# These describe and print, and would take far longer to optimise than they ever run.
set_source_files_properties(bench/chart.cpp bench/command.cpp bench/measurement.cpp bench/peers.cpp
  bench/report.cpp bench/summary.cpp
  bench/compiler/compile.cpp bench/compiler/counts.cpp bench/compiler/specimen.cpp
  PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(bench/problem.cpp bench/trial.cpp PROPERTIES COMPILE_OPTIONS -O1)
# The peak must be that of fused multiply-adds, whatever the build type.
set_source_files_properties(bench/limits.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")

file(GLOB scripts CONFIGURE_DEPENDS bench/*.py)
foreach(script ${scripts})
  cmake_path(GET script FILENAME name)
  configure_file(${script} ${PROJECT_BINARY_DIR}/share/serra/${name} COPYONLY)
endforeach()

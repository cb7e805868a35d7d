file(GLOB_RECURSE sources CONFIGURE_DEPENDS bench/*.cpp)
target_sources(serra_command PRIVATE ${sources})
set_source_files_properties(bench/command.cpp bench/peers.cpp bench/report.cpp
  PROPERTIES COMPILE_OPTIONS -O0)
# The peak must be that of fused multiply-adds, whatever the build type.
set_source_files_properties(bench/limits.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")

file(GLOB scripts CONFIGURE_DEPENDS bench/*.py)
foreach(script ${scripts})
  configure_file(${script} ${PROJECT_BINARY_DIR}/share/serra/ COPYONLY)
endforeach()

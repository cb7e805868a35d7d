# Only the command reads .pt files, so only it needs a ZIP library.
find_library(SERRA_ZIP_LIBRARY zip REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS embedding/*.cpp)
target_sources(serra_command PRIVATE ${sources})
target_link_libraries(serra_command PRIVATE ${SERRA_ZIP_LIBRARY})
# These parse and print, and would take far longer to optimise than they ever run.
set_source_files_properties(embedding/bench.cpp embedding/command.cpp embedding/index_files.cpp
  embedding/pickle.cpp PROPERTIES COMPILE_OPTIONS -O0)

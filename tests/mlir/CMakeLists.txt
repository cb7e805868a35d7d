find_program(SERRA_LIT NAMES lit lit.py llvm-lit REQUIRED
  HINTS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_TOOLS_BINARY_DIR}/../build/utils/lit)

# Runs the RUN lines of each .mlir file in a folder.
function(serra_add_lit_test name folder)
  add_test(NAME ${name} COMMAND ${SERRA_LIT} -v ${folder}
    --path $<TARGET_FILE_DIR:serra-opt> --path ${LLVM_TOOLS_BINARY_DIR}
    --path ${LLVM_TOOLS_BINARY_DIR}/../libexec/llvm
    --param output=${CMAKE_CURRENT_BINARY_DIR}/lit
    --param settings=${PROJECT_SOURCE_DIR}/tests/mlir/lit/lit.cfg)
endfunction()
serra_add_lit_test(passes ${CMAKE_CURRENT_SOURCE_DIR}/lit)

# The library hides the compiler's classes, so this links their objects itself.
serra_add_test(analysis SOURCES index_analysis_test.cpp layout_test.cpp LIBRARIES serra_mlir)
serra_use_mlir(serra-test-analysis)
target_link_options(serra-test-analysis PRIVATE LINKER:--gc-sections LINKER:--strip-all)

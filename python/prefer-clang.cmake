# pip's toolchain unless CXX is set. Clang builds Serra much sooner than GCC, with shared headers.
find_program(SERRA_CLANG clang++-22)
if(SERRA_CLANG)
  set(CMAKE_CXX_COMPILER ${SERRA_CLANG})
endif()

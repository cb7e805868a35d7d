# pip's toolchain unless CXX is set. Only with clang do Serra's targets share precompiled headers.
find_program(SERRA_CLANG clang++-22)
if(SERRA_CLANG)
  set(CMAKE_CXX_COMPILER ${SERRA_CLANG})
endif()

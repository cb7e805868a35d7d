# A project of its own, to copy. It uses an installed Serra, or builds one from a git URL:
#
#     cmake -B build -DCMAKE_PREFIX_PATH=/where/serra/is
#     cmake -B build -DSERRA_GIT_URL=URL
cmake_minimum_required(VERSION 3.25)
project(Consumer CXX)

if(SERRA_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(Serra GIT_REPOSITORY ${SERRA_GIT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(Serra)
else()
  find_package(Serra 0.1 REQUIRED)
endif()

add_executable(run run.cpp)
target_link_libraries(run PRIVATE serra::serra)

add_executable(save save.cpp)
target_link_libraries(save PRIVATE serra::serra)

# This one has no compiler in its process.
add_executable(serve serve.cpp)
target_link_libraries(serve PRIVATE serra::runtime)

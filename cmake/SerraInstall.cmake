# The installed package and its archive. Both can be moved anywhere, and need no LLVM or CUDA.

include(CMakePackageConfigHelpers)

# Libraries that a plain Linux system lacks lie in a folder of their own, so that installing into
# /usr/local replaces nobody else's.
set(private_libraries ${CMAKE_INSTALL_LIBDIR}/serra)
set(package_files ${CMAKE_INSTALL_LIBDIR}/cmake/Serra)

# What is installed is linked with its final search path. CMake would otherwise pad the build's with
# empty entries, which mean the working directory. The bundle has oneTBB beside the library.
set(libraries serra-runtime)
if(SERRA_BUILD_COMPILER)
  list(APPEND libraries serra)
endif()
set_target_properties(${libraries} PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/serra;$ORIGIN")
get_target_property(tbb_folder TBB::tbb LOCATION)
cmake_path(GET tbb_folder PARENT_PATH tbb_folder)
if(NOT tbb_folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
  file(CREATE_LINK ${tbb_folder} ${PROJECT_BINARY_DIR}/lib/serra SYMBOLIC)
endif()
install(TARGETS ${libraries} EXPORT Serra COMPONENT library
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS serra-simcuda COMPONENT library)
install(IMPORTED_RUNTIME_ARTIFACTS TBB::tbb DESTINATION ${private_libraries} COMPONENT library)
if(SERRA_BUILD_COMPILER AND NOT SERRA_PROTOBUF_C_LIBRARY MATCHES "\\.a$")
  install(CODE "file(INSTALL [[${SERRA_PROTOBUF_C_LIBRARY}]] FOLLOW_SYMLINK_CHAIN
    DESTINATION \"\${CMAKE_INSTALL_PREFIX}/${private_libraries}\")" COMPONENT library)
endif()
list(TRANSFORM SERRA_PUBLIC_FOLDERS APPEND /include/serra OUTPUT_VARIABLE headers)
install(DIRECTORY include/serra ${headers} TYPE INCLUDE COMPONENT library)

install(EXPORT Serra NAMESPACE serra:: FILE SerraConfig.cmake DESTINATION ${package_files}
  COMPONENT library)
# A program written against one release keeps working with every later one.
write_basic_package_version_file(SerraConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/SerraConfigVersion.cmake DESTINATION ${package_files}
  COMPONENT library)
install(FILES README.md NOTICE.md TYPE DOC COMPONENT library)
install(DIRECTORY docs examples TYPE DOC COMPONENT library)

if(TARGET serra-cli)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set(search_path "")
  foreach(folder ${to_libraries} ../lib)
    list(APPEND search_path $ORIGIN/${folder} $ORIGIN/${folder}/serra)
  endforeach()
  list(REMOVE_DUPLICATES search_path)
  set_target_properties(serra-cli serra-opt PROPERTIES
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${search_path}")
  install(TARGETS serra-cli serra-opt COMPONENT tools RUNTIME_DEPENDENCY_SET tools)
  install(RUNTIME_DEPENDENCY_SET tools DESTINATION ${private_libraries} COMPONENT tools
    PRE_INCLUDE_REGEXES ${SERRA_CARRIED_LIBRARIES} PRE_EXCLUDE_REGEXES .)
  # `serra bench` looks for its peers' scripts here.
  install(DIRECTORY bench/peers/ DESTINATION share/serra COMPONENT tools
    FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)
endif()

# Some distributions leave debugging information in them that is twenty times their size.
install(CODE "
  if(CMAKE_INSTALL_DO_STRIP)
    file(GLOB carried \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${private_libraries}/*\")
    execute_process(COMMAND [[${CMAKE_STRIP}]] --strip-unneeded \${carried})
  endif()" COMPONENT library)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME serra-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  include(CPack)
endif()

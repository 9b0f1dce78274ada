# Declares libraries and programs by their folders, so that a new file needs no line in the build.
#
#   shakedown_library(NAME [FOLDERS folder...] [SOURCES file...] [LINKS target...])
#   shakedown_program(NAME DIRECTORY where-it-lands [FOLDERS ...] [SOURCES ...] [LINKS ...])
#
# Each folder is compiled as one unit, because most of a file's time goes into the same headers.
# So two files of a folder must not define the same private name. SOURCES are compiled apart.

function(add_code target visibility)
  cmake_parse_arguments(ARG "" "DIRECTORY" "FOLDERS;SOURCES;LINKS" ${ARGN})
  foreach(folder ${ARG_FOLDERS})
    file(REAL_PATH "${folder}" path)
    file(GLOB files CONFIGURE_DEPENDS "${path}/*.cc")
    foreach(apart ${ARG_SOURCES} "${folder}/main.cc")
      file(REAL_PATH "${apart}" apart)
      list(REMOVE_ITEM files "${apart}")
    endforeach()
    string(MAKE_C_IDENTIFIER "${folder}" group)
    set_source_files_properties(${files} PROPERTIES UNITY_GROUP ${group})
    target_sources(${target} PRIVATE ${files})
  endforeach()
  target_sources(${target} PRIVATE ${ARG_SOURCES})
  target_link_libraries(${target} ${visibility} shakedown_options ${ARG_LINKS})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${SHAKEDOWN_UNITY} UNITY_BUILD_MODE GROUP)
  if(ARG_DIRECTORY)
    set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${ARG_DIRECTORY}")
  endif()
endfunction()

function(shakedown_library name)
  add_library(${name} STATIC)
  add_code(${name} PUBLIC ${ARGN})
endfunction()

function(shakedown_program name)
  add_executable(${name})
  add_code(${name} PRIVATE ${ARGN})
endfunction()

# For code whose speed nobody waits for. It is smaller, and quicker to compile.
function(optimise_for_size)
  foreach(target ${ARGN})
    target_compile_options(${target} PRIVATE -Os)
  endforeach()
endfunction()

# embed_text(SOURCES NAME file...): appends to SOURCES a file that defines the text `shakedown::NAME`,
# which is those files one after another.
function(embed_text sources name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  foreach(path ${ARGN})
    file(READ "${path}" part)
    string(APPEND text "${part}")
  endforeach()
  file(CONFIGURE OUTPUT ${name}.cc CONTENT [[
namespace shakedown {
extern const char* const @name@ = R"embedded(@text@)embedded";
}
]] @ONLY)
  set(${sources} ${${sources}} "${CMAKE_CURRENT_BINARY_DIR}/${name}.cc" PARENT_SCOPE)
endfunction()

# list_definitions(FOLDER WORD TYPE): each file NAME_WORD.cc of the folder defines a function
# NAME_WORD of the C++ type TYPE. Writes the folder's list.h, in which list_WORDs() has them by NAME.
function(list_definitions folder word type)
  file(GLOB files CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${folder}/*_${word}.cc")
  foreach(path ${files})
    string(REGEX REPLACE ".*/(.*)_${word}.cc" "\\1" name "${path}")
    string(APPEND declarations "std::type_identity_t<${type}> ${name}_${word};\n")
    string(APPEND entries "{\"${name}\", ${name}_${word}}, ")
  endforeach()
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/generated/${folder}/list.h" CONTENT [[
#pragma once
#include <map>
namespace shakedown {
@declarations@
inline std::map<std::string, std::add_pointer_t<@type@>> list_@word@s() { return {@entries@}; }
}
]] @ONLY)
endfunction()

list_definitions(workloads/kinds kind "WorkloadKind()")
list_definitions(worker/replica/drills drill "std::unique_ptr<Drill>(const Drill::Setting&)")
list_definitions(layers/definitions layer "LayerDefinitions()")

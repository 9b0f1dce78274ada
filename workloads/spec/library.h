#pragma once

#include <map>
#include <string>

namespace shakedown {

// The YAML of every built-in workload and suite, by name. The build generates it from library/.
const std::map<std::string, std::string>& library();

}  // namespace shakedown

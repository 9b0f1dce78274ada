#include "layers/definitions/definition.h"

#include "layers/definitions/list.h"

namespace shakedown {

const LayerDefinitions& all_layers() {
  static const LayerDefinitions all = [] {
    LayerDefinitions found;
    for (const auto& [file, define] : list_layers())
      std::ranges::move(define(), std::back_inserter(found));
    return found;
  }();
  return all;
}

const LayerDefinition& find_layer(std::string_view name) {
  const auto found = std::ranges::find(all_layers(), name, &LayerDefinition::name);
  if (found == all_layers().end())
    throw std::logic_error(fmt::format("layers/definitions does not define {}", name));
  return *found;
}

}  // namespace shakedown

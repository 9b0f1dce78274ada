// The web page: one document that loads nothing, and runs no script but its own.
#pragma once

#include <string>

#include "proto/pb.h"
#include "proto/service.pb.h"

namespace shakedown {

// It asks its server for all that it shows.
std::string make_live_page();

// It holds one run. `text` is what a reader without scripts sees.
std::string make_report_page(const pb::Dossier& dossier, const std::string& text);

}  // namespace shakedown

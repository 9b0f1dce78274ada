shakedown_library(handoff
  FOLDERS . LINKS messages nlohmann_json::nlohmann_json PkgConfig::RE2 ZLIB::ZLIB)
optimise_for_size(handoff)

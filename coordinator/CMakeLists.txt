embed_text(gpu_models kGpuModelsText diagnosis/hardware/gpu_models.yaml)
set(rules catalogue findings results repeats failures hardware health health/rules speed causes verdict job)
list(TRANSFORM rules PREPEND diagnosis/)
shakedown_library(diagnosis
  FOLDERS ${rules} planning SOURCES ${gpu_models}
  LINKS workload_files PkgConfig::RE2)

file(GLOB advice_files CONFIGURE_DEPENDS logs/advice/[0-9]*.yaml)
embed_text(advice kAdviceText ${advice_files})
embed_text(advice kCluesText logs/advice/clues.yaml)
shakedown_library(logs
  FOLDERS logs/scan logs SOURCES ${advice}
  LINKS diagnosis nlohmann_json::nlohmann_json ZLIB::ZLIB)

# The page's scripts become one, in this order.
set(page_scripts dom words grid plots links findings criteria schedule sheet
                 concerns trends history host fleet run runs app)
list(TRANSFORM page_scripts REPLACE ".+" "report/page/\\0.js")
embed_text(page kPageScript ${page_scripts})
embed_text(page kPageStyle report/page/style.css report/page/print.css)
shakedown_library(report
  FOLDERS report report/comparison report/out SOURCES ${page}
  LINKS diagnosis nlohmann_json::nlohmann_json pugixml::pugixml PkgConfig::PROMETHEUS
        OpenSSL::Crypto)

shakedown_library(control
  FOLDERS repro fleet report/builder trial experiments run job
  LINKS diagnosis report stubs)

add_subdirectory(handoff)
shakedown_library(service
  FOLDERS store registry queries web service
  LINKS control handoff report "${SQLITECPP_LIBRARY}" SQLite::SQLite3 PkgConfig::MICROHTTPD)
# GCC takes the files of a folder for headers, since one unit includes them.
target_compile_options(service PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

shakedown_library(base FOLDERS . hosts LINKS fmt::fmt)

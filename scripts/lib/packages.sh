# shellcheck shell=bash disable=SC2034
# The Debian and Ubuntu packages behind each script. NVIDIA's libraries are never installed for you.

build_packages=(
  g++ cmake ninja-build ccache pkg-config
  libprotobuf-dev protobuf-compiler libgrpc++-dev protobuf-compiler-grpc
  libopenmpi-dev openmpi-bin libgloo-dev libeigen3-dev libyaml-cpp-dev libcli11-dev libfmt-dev
  libsqlite3-dev libsqlitecpp-dev libmicrohttpd-dev libssl-dev prometheus-cpp-dev libpugixml-dev
  libjemalloc-dev libre2-dev zlib1g-dev
  nlohmann-json3-dev
)
python_packages=(python3 python3-venv)
test_packages=(libgtest-dev libgmock-dev librapidcheck-dev "${python_packages[@]}" iproute2 openssl curl)
# Ubuntu has Chromium only as a snap. Without it the page's tests are reported as skipped.
browser_packages=(chromium chromium-driver fonts-dejavu-core)
# For the tests of `import`, which are reported as skipped where no Python has PyTorch.
torch_packages=(python3-torch python3-torchvision)
slow_test_packages=(mmdebstrap bubblewrap git openssh-client systemd)
lint_packages=(clang-format shellcheck git)
packaging_packages=(patchelf binutils dpkg-dev file)

# For its headers.
cudnn_frontend=nvidia-cudnn-frontend==1.23.0

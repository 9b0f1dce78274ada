# shellcheck shell=bash
# What the scripts share. Everything it prints goes to standard error.

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.." && pwd)
# shellcheck source=scripts/lib/packages.sh
source "$root/scripts/lib/packages.sh"

say() {
  printf '%s\n' "$*" >&2
}

# timed NAME COMMAND...
timed() {
  local began=$SECONDS
  "${@:2}"
  say "$1: $((SECONDS - began)) s"
}

# Installs those of the Debian packages that are missing. Elsewhere it can only list them.
install_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu. Make sure that the equivalents of these are installed:"
    say "  $*"
    return
  fi
  local package missing=() sudo=()
  for package in "$@"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      say "Packages are missing and there is no sudo. As root, run:"
      say "  apt-get install ${missing[*]}"
      return 1
    fi
    sudo=(sudo)
  fi
  say "Installing ${missing[*]}"
  "${sudo[@]}" apt-get -qq update >&2 || say "The package lists could not all be updated; going on."
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -y -o DPkg::Lock::Timeout=300 \
    install --no-install-recommends "${missing[@]}" >&2
}

# Prints the first Python that has PyTorch and the folder that holds it, or only python3.
find_torch() {
  local python ask='import importlib.util as u, pathlib, sys
print(sys.executable, pathlib.Path(u.find_spec("torchvision").origin).parents[1], sep="\n")'
  for python in python3 /usr/bin/python3; do
    "$python" -c "$ask" 2>/dev/null && return
  done
  echo python3
}

# Puts pytest, the clients that the tests use, ruff and mypy in build/tools, and that on the PATH.
# Its Python also sees this machine's PyTorch, which is too large to install a second time.
install_python_tools() {
  local tools=$root/build/tools requirements=$root/scripts/lib/requirements.txt wanted found
  mapfile -t found < <(find_torch)
  wanted=$(cat "$requirements" && echo "${found[@]:1}")
  if [[ $(cat "$tools/wanted" 2>/dev/null) != "$wanted" ]]; then
    "${found[0]}" -m venv --clear "$tools"
    "$tools/bin/python" -m pip install --quiet --requirement "$requirements" >&2
    echo "${found[1]:-}" >"$(echo "$tools"/lib/python3*)/site-packages/torch.pth"
    echo "$wanted" >"$tools/wanted"
  fi
  PATH=$tools/bin:$PATH
}

# `watch` takes a newer PyTorch than Debian has. Its tests use the one in build/torch.
install_new_torch() {
  local place=$root/build/torch requirements=$root/scripts/lib/requirements-watch.txt
  cmp -s "$requirements" "$place/wanted" && return
  python3 -m venv --clear "$place"
  "$place/bin/python" -m pip install --quiet --no-cache-dir --requirement "$requirements" >&2
  cp "$requirements" "$place/wanted"
}

install_browser() {
  grep -qx 'ID=debian' /etc/os-release 2>/dev/null || return 0
  install_packages "${browser_packages[@]}"
}

# The distribution's, which is for the CPU and small, unless the python3 on the PATH has one.
install_torch() {
  ! python3 -c 'import torchvision' 2>/dev/null && apt_knows "${torch_packages[-1]}" || return 0
  install_packages "${torch_packages[@]}"
}

apt_knows() {
  apt-cache show "$1" >/dev/null 2>&1
}

# take_from PACKAGE PATH TARGET: copies a file or directory out of a package, without installing that.
take_from() {
  local scratch code=0
  scratch=$(mktemp -d)
  (cd "$scratch" && apt-get -qq download "$1" 2>/dev/null && dpkg-deb --extract ./*.deb files &&
    mkdir -p "$(dirname "$3")" && cp -r "files/$2" "$3") || code=$?
  rm -rf "$scratch"
  return $code
}

# Only promtool, into build/tools: to install Prometheus's package would start its server.
install_promtool() {
  command -v apt-get >/dev/null || return 0
  local package
  for package in promtool prometheus; do
    command -v promtool >/dev/null ||
      take_from "$package" usr/bin/promtool "$root/build/tools/bin/promtool" || true
  done
  command -v promtool >/dev/null || say "promtool could not be had; its test will be skipped."
}

# The definitions of gRPC's health and reflection services. Debian 13 has them only among Go's sources.
install_grpc_protos() {
  [[ ! -d $root/build/grpc-proto ]] || return 0
  local go=golang-google-grpc-dev
  local inside=usr/share/gocode/src/google.golang.org/grpc/debian/missing-sources/grpc/grpc-proto/master
  if apt_knows grpc-proto || ! apt_knows $go; then
    install_packages grpc-proto
  elif ! take_from $go $inside "$root/build/grpc-proto"; then
    say "No package has gRPC's .proto files. Clone github.com/grpc/grpc-proto into build/grpc-proto."
    return 1
  fi
}

# install_wheel DIRECTORY PACKAGE: unpacks one of NVIDIA's Python packages under build/, for its headers.
install_wheel() {
  local target=$root/build/$1
  install_packages "${python_packages[@]}" &&
    python3 -m venv --clear "$target/venv" &&
    "$target/venv/bin/python" -m pip install --quiet --no-deps --only-binary :all: \
      --target "$target" "$2" >&2
}

# Unless the CUDA Toolkit has nvml.h.
install_nvml_header() {
  [[ -f ${CUDA_HOME:-/usr/local/cuda}/include/nvml.h || -d $root/build/nvml/nvidia ]] ||
    install_wheel nvml nvidia-nvml-dev==13.0.87
}

# Only where there is a CUDA compiler to use them.
install_cudnn_frontend() {
  [[ -n ${CUDNN_FRONTEND_ROOT:-} || -d $root/build/cudnn-frontend/include ]] && return
  command -v nvcc >/dev/null || [[ -x ${CUDA_HOME:-/usr/local/cuda}/bin/nvcc ]] || return 0
  install_wheel cudnn-frontend "$cudnn_frontend"
}

# configure PRESET [CMAKE_OPTION]...: quiet unless it fails or leaves the GPU out.
configure() {
  local output
  install_grpc_protos
  if ! output=$(cmake -S "$root" --preset "$@" 2>&1); then
    say "$output"
    return 1
  fi
  grep 'for the CPU only' <<<"$output" >&2 || true
}

# build DIRECTORY [CMAKE_OPTION]...
build() {
  # Relative paths let ccache share its results between checkouts.
  CCACHE_BASEDIR=$root cmake --build "$@" --parallel "$(nproc)" >&2
}

# What the scripts that build the C++ share. Source it from the top of the checkout.
export ORT_DISABLE_TELEMETRY=1

step() { echo "== [${SECONDS}s] $*"; }

fail() {
  echo "$*" >&2
  exit 1
}

# need PACKAGE...: installs Debian's packages, unless all are there.
need() {
  dpkg --status "$@" &>/dev/null && return
  local apt=(apt-get -qq -o DPkg::Lock::Timeout=300)
  [[ $EUID == 0 ]] || apt=(sudo "${apt[@]}")
  "${apt[@]}" update
  "${apt[@]}" install --yes --no-install-recommends "$@" >/dev/null
}

# build FOLDER CMAKE_OPTION...
build() {
  step "Build $(basename "$1")"
  cmake -S . -G Ninja --log-level=WARNING -B "$@"
  cmake --build "$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" -- --quiet
}

# assemble BUILD SITE: makes the package importable from SITE, with that build's libraries.
assemble() {
  rm -rf "$2/octavo"
  mkdir -p "$2"
  tar -C python --exclude='*.so' --exclude=__pycache__ -c octavo | tar -C "$2" -x
  cmake --install "$1" --prefix "$2" >/dev/null
}

# expect_choice ISA PYTHON...
expect_choice() {
  local got
  got=$("${@:2}" -c 'from octavo import _native; print(_native.isa())')
  [[ $got == "$1" ]] || fail "expected '$1' on ${QEMU_CPU:-this CPU}, not '$got'"
}

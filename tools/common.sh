# shellcheck shell=bash
# What the scripts in this folder share: where things are kept, and which Bazel to use.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/racecheck
bazel_version=7.7.1
bazel_prefix=$cache/bazel-$bazel_version
torch_prefix=$cache/torch
export root cache torch_prefix

die() {
  echo "${0##*/}: $*" >&2
  exit 2
}

# Prints the path of a client for conda-forge, if there is one.
conda_client() {
  type -P micromamba || type -P mamba || type -P conda
}

# conda_install PREFIX PACKAGE...: makes PREFIX an environment with just these, unless it is one.
conda_install() {
  local prefix=$1 client
  shift
  [[ -f $prefix/.installed && $(<"$prefix/.installed") == "$*" ]] && return
  client=$(conda_client) || return
  echo "Installing $* from conda-forge in $prefix" >&2
  "$client" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 &&
    echo "$*" >"$prefix/.installed"
}

version_of_bazel() {
  local version
  version=$(cd "$root" && "$1" --version 2>/dev/null) || return
  # Debian's build does not know its own.
  [[ $version != "bazel no_version" ]] ||
    version=$(dpkg-query --show --showformat='${Version}' bazel-bootstrap 2>/dev/null)
  echo "${version#bazel }"
}

# Prints the path of the Bazel to use: the one on PATH, conda-forge's, or Debian's.
find_bazel() {
  local candidate
  for candidate in "$(type -P bazel)" "$bazel_prefix/bin/bazel" /usr/bin/bazel; do
    # Bazel 8 and later leave WORKSPACE aside.
    if [[ -x $candidate && $(version_of_bazel "$candidate") =~ ^(4\.2|[567]\.) ]]; then
      echo "$candidate"
      return
    fi
  done
  return 1
}

# Sets the array `bazel` to that Bazel, with the start-up flags that it needs in any workspace.
# shellcheck disable=SC2034
set_bazel_command() {
  local found prefix
  found=$(find_bazel) || die "found no Bazel from 4.2 to 7; run tools/setup"
  bazel=("$found")
  # conda's bin/bazel re-splits its arguments, so call bazel-real, with conda's JDK. Its helper
  # programs find their libraries only from share/bazel.
  prefix=${found%/bin/bazel}
  if [[ -d $prefix/conda-meta && -x $prefix/bin/bazel-real ]]; then
    bazel=("$prefix/bin/bazel-real" --server_javabase="$prefix/lib/jvm"
      --output_user_root="$prefix/share/bazel")
  fi
}

# Builds the package, and unpacks it in a folder that exists.
unpack_package() {
  "$root/tools/bazelw" build //tools/package
  tar --extract --file="$root/bazel-bin/tools/package/racecheck.tar.gz" --directory="$1" \
    --strip-components=1 --no-same-owner --no-overwrite-dir --keep-directory-symlink --touch
}

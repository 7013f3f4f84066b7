# shellcheck shell=bash
# Sourced by the other scripts: where the project's own tools live, and how they are installed.
export OCISEED_TOOLS=${OCISEED_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/ociseed/tools}
# The Debian releases whose containerd and Docker are tested. Nodes take them in turn, and a lone host takes the last.
export TESTBED_RELEASES=${TESTBED_RELEASES:-bookworm trixie}
# The release that gives one node a containerd 2.
export CONTAINERD_2_RELEASE=forky

runtime_path() { echo "$OCISEED_TOOLS/$1/usr/bin:$OCISEED_TOOLS/$1/usr/sbin:$OCISEED_TOOLS/$1/usr/libexec/docker/cli-plugins"; } # RELEASE
PATH=$(runtime_path "${TESTBED_RELEASES##* }"):$OCISEED_TOOLS/bin:$PATH:/usr/sbin:/sbin

say() { echo "setup: $*" >&2; }
have() { command -v "$1" >/dev/null; }
is_root_on_debian() { [[ $(uname -s) == Linux && $EUID == 0 ]] && have apt-get; }

need_micromamba() { # WHAT
  have micromamba && return
  say "$1 comes from conda-forge, and micromamba is not on PATH."
  say "get it with 'brew install micromamba', or as https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html describes, then run this again."
  return 1
}

refresh_apt_once() {
  [[ -n ${apt_is_fresh:-} ]] || apt-get update -qq
  apt_is_fresh=yes
}

# For libraries and kernel front ends. A package that is present stays at its version.
apt_install() { # PACKAGE...
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing with apt: ${missing[*]}"
  refresh_apt_once
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-upgrade --no-remove \
    "${missing[@]}" >/dev/null
}

# For servers and anything else whose installation would start a service or replace a program.
apt_unpack() { # PACKAGE...
  local package root=$OCISEED_TOOLS/debian program
  mkdir -p "$root/unpacked" "$OCISEED_TOOLS/bin"
  for package; do
    [[ ! -e $root/unpacked/$package ]] || continue
    say "unpacking Debian's $package into $root"
    refresh_apt_once
    (cd "$root" && apt-get -qq -o APT::Sandbox::User=root download "$package" &&
      dpkg -x "$package"_*.deb . && rm "$package"_*.deb)
    for program in "$root"/{usr/bin,usr/sbin,bin}/*; do
      [[ ! -f $program ]] || ln -sf "$program" "$OCISEED_TOOLS/bin/"
    done
    touch "$root/unpacked/$package"
  done
}

unpack_runtimes() { # RELEASE
  local packages=(containerd docker.io)
  [[ $1 == bookworm ]] || packages+=(docker-cli docker-buildx)
  unpack_of_release "$1" "$OCISEED_TOOLS/$1" "${packages[@]}"
}

# With package lists of its own, so that the machine's apt never hears of the release.
unpack_of_release() ( # RELEASE FOLDER PACKAGE...
  local root=$2 packages=("${@:3}") package apt
  [[ ! -e $root/complete ]] || return 0
  say "unpacking ${packages[*]} of Debian $1 into $root"
  rm -rf "$root"
  mkdir -p "$root"/apt/{lists/partial,none}
  cd "$root/apt" || return
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${DEBIAN_MIRROR:-http://deb.debian.org/debian} $1 main" >sources.list
  apt=(apt-get -qq -o APT::Sandbox::User=root -o Acquire::Retries=3 -o Acquire::Languages=none -o Dir::Cache="$PWD"
    -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts="$PWD/none" -o Dir::State::Lists="$PWD/lists"
    -o Dir::State::Status=/dev/null)
  "${apt[@]}" update
  "${apt[@]}" download "${packages[@]}"
  for package in *.deb; do dpkg -x "$package" "$root"; done
  rm -r "$root/apt"
  touch "$root/complete"
)

conda_install() { # GROUP "PROGRAM..." PACKAGE...
  local prefix=$OCISEED_TOOLS/conda/$1 programs=$2 program
  shift 2
  [[ ! -e $prefix/complete ]] || return 0
  need_micromamba "$programs" || return
  say "installing from conda-forge into $prefix: $*"
  micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >/dev/null || return
  mkdir -p "$OCISEED_TOOLS/bin"
  for program in $programs; do ln -sf "$prefix/bin/$program" "$OCISEED_TOOLS/bin/"; done
  touch "$prefix/complete"
}

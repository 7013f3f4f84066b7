# shellcheck shell=bash
# Sourced by the other scripts: where the project's own tools live, and how they are installed.
export OCISEED_TOOLS=${OCISEED_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/ociseed/tools}
export PATH=$OCISEED_TOOLS/bin:$PATH:/usr/sbin:/sbin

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

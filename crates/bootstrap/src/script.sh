# shellcheck shell=sh disable=SC2154 # script.rs puts the settings in place of this line.
state=$install_dir/ociseed-state
release=$install_dir/ociseed-release-$release_id

say() { printf 'ociseed: %s\n' "$*" >&2; }
fail() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }
now() { cut -d. -f1 /proc/uptime; }
pause() { sleep 0.1 2>/dev/null || sleep 1; }
sha256() { sha256sum | cut -c-64; }
has_sum() { [ -f "$1" ] && [ "$(sha256 <"$1")" = "$2" ]; }
unpack() { printf %s "$1" | base64 -d | gzip -d; }
# The x keeps a closing newline.
remember() { printf %sx "$2" >"$1"; }
recall() { value=$(cat "$1" 2>/dev/null) && value=${value%x}; }

make_folder() {
  while [ ! -d "${1%/*}/" ]; do set -- "${1%/*}" "$@"; done
  [ ! -d "$1/" ] || return 0
  mkdir "$@" || fail "cannot create $1; if it is the seed's, choose another --install-dir"
  [ -d "$state" ] || mkdir -m 700 "$state"
  for made; do remember "$state/folder-$(printf %s "$made" | sha256)" "$made"; done
}

place() { # PATH MODE SHA256 COMMAND...
  path=$1 mode=$2 sum=$3 partial=${1%/*}/.ociseed-partial record=$state/file-$(printf %s "$1" | sha256)
  shift 3
  is_new=
  if [ -e "$path" ] && recall "$record.sum" && [ "$value" = "$sum $mode" ]; then return; fi
  [ ! -d "$path" ] || fail "$path is a folder"
  make_folder "${path%/*}"
  if [ ! -e "$record.path" ]; then
    if [ -e "$path" ] || [ -L "$path" ]; then cp -Pp "$path" "$record.old"; fi
    remember "$record.path" "$path"
  fi
  rm -f "$partial"
  if ! { (umask 077 && set -C && exec >"$partial" && chmod "$mode" "$partial" && "$@") && has_sum "$partial" "$sum"; }; then
    rm -f "$partial"
    fail "cannot write $path"
  fi
  mv -f "$partial" "$path"
  remember "$record.sum" "$sum $mode"
  is_new=yes
}

take_back() { # RECORD PATH
  recall "$1.sum" || value=
  if [ -e "$2" ] && ! has_sum "$2" "${value% *}"; then
    say "$2 has been changed, and stays"
    set -- "$1" "$2.before-ociseed"
  else
    rm -f "$2"
  fi
  if [ -e "$1.old" ] || [ -L "$1.old" ]; then mv -f "$1.old" "$2"; fi
}

download() ( # URL FILE
  ulimit -f 65536 2>/dev/null || :
  case $1 in http://* | https://*) ;; *) exec cp "$1" "$2" ;; esac
  [ -z "$proxy" ] || export http_proxy="$proxy" https_proxy="$proxy"
  [ -z "$direct" ] || export no_proxy="$direct"
  # busybox's wget does not know no_proxy.
  host=${1#*://} && host=${host%%/*} && host=${host##*@} IFS=', '
  set -f
  for name in ${no_proxy:-}; do
    case .$host: in *."${name#.}":*) unset http_proxy https_proxy ;; esac
    [ "$name" != '*' ] || unset http_proxy https_proxy
  done
  ! have curl || exec curl -fsSLg --connect-timeout 5 -Y 1000 -y 15 -m "$patience" -o "$2" "$1"
  have wget || fail "neither curl nor wget is installed"
  # Some builds of busybox's wget crash on -T.
  if wget --version >/dev/null 2>&1; then set -- -t 1 -T 15 -O "$2" "$1"; else set -- -O "$2" "$1"; fi
  ! have timeout || exec timeout $((patience < 120 ? patience : 120)) wget -q "$@"
  exec wget -q "$@"
)

# Reads lines of SHA256 NAME. A mirror that fails goes to the back of the queue.
fetch() { # URL...
  while read -r sum name; do
    tries=0 delay=1 deadline=$(($(now) + patience))
    until has_sum "$release/$name" "$sum"; do
      rm -f "$release/.partial"
      if ! download "$1/$name" "$release/.partial" </dev/null; then
        say "cannot fetch $name from ${1##*@}"
      elif has_sum "$release/.partial" "$sum"; then
        chmod a=rx,u+w "$release/.partial" && mv -f "$release/.partial" "$release/$name" && break
      else
        say "$name from ${1##*@} has the wrong checksum"
      fi
      rm -f "$release/.partial"
      set -- "$@" "$1" && shift
      [ $(((tries += 1) % $#)) = 0 ] || continue
      [ $(($(now) + delay)) -le "$deadline" ] || fail "no mirror gave a good $name within $patience s"
      sleep "$delay"
      delay=$((delay < 16 ? delay * 2 : 30))
    done
  done
}

fetch_program() { # NAME AMD64_SHA256 ARM64_SHA256
  case $(uname -m) in
    x86_64) name=ociseed-$1-amd64 sum=$2 ;;
    aarch64 | arm64) name=ociseed-$1-arm64 sum=$3 ;;
    *) sum= ;;
  esac
  [ -n "$sum" ] || fail "this seed has no $1 for $(uname -m)"
  fetched=$release/$name
  mkdir -p "$release"
  echo "$sum $name" | with_urls fetch
  "$fetched" --version >/dev/null || fail "cannot run $fetched; if that is mounted noexec, choose another --install-dir"
}

fetch_injector() {
  fetch_program injector "$amd64_sha256" "$arm64_sha256"
  injector=$fetched
  ln -sf "${injector##*/}" "$release/ociseed-injector"
}

# It edits the registry files.
fetch_agent() {
  fetch_program agent "$amd64_agent_sha256" "$arm64_agent_sha256"
  agent=$fetched
}

ask() { "$injector" ask "$address" "/v2/$1" 2>/dev/null; }
answers() { [ "$(ask _ociseed/seed/index | sha256)" = "$index_sha256" ]; }

is_running() {
  recall "$state/pid" || return
  case $({ tr '\0' ' ' <"/proc/$value/cmdline"; } 2>/dev/null) in "$install_dir"/ociseed-release-*) ;; *) false ;; esac
}

stop_process() {
  ! is_running || kill "$value"
  while is_running; do pause; done
}

start() {
  case $run_as in
    systemd)
      # On Flatcar, all of /usr is read-only.
      if [ -w "${program%/*}" ]; then
        place "$program" 0755 "$(sha256 <"$injector")" cat "$injector"
        place_service_of_copy
      else
        place_service
      fi
      systemctl daemon-reload
      systemctl -q enable ociseed.service
      if [ -n "$is_new" ] || ! answers; then systemctl restart ociseed.service; fi ;;
    static-pod) place_service ;;
    process)
      is_running && answers && return
      stop_process
      set -- "$injector" serve --quiet --chunks "$release" --data "$release/data" --sha256 "$payload_sha256" --listen "$listen"
      ! have setsid || set -- setsid "$@"
      : >"$state/log"
      (trap '' HUP && exec "$@") </dev/null >>"$state/log" 2>&1 &
      remember "$state/pid" $! ;;
  esac
}

await() { # PROBLEM COMMAND...
  deadline=$(($(now) + patience)) problem=$1
  shift
  until "$@"; do
    [ "$(now)" -le "$deadline" ] || fail "$problem after $patience s"
    pause
  done
}
await_paths() { for path; do await "there is no $path" test -e "$path"; done; }

is_up() {
  answers && return
  case $run_as in
    process) [ ! -s "$state/log" ] || is_running || ! cat "$state/log" >&2 ;;
    systemd) [ "$(systemctl show -p NRestarts ociseed.service)" != NRestarts=2 ] || ! journalctl -qn 9 -u ociseed.service >&2 ;;
  esac || fail "the seed cannot start"
  false
}

unmirror() {
  recall "$state/mirror" || return 0
  "$agent" mirror "${value%% *}" "${value#* }" bootstrap
  rm "$state/mirror"
}

mirror() {
  folder=${mirror_dir:-$1}
  if recall "$state/mirror" && [ "$value" != "$runtime $folder" ]; then unmirror; fi
  make_folder "${folder%/*}"
  remember "$state/mirror" "$runtime $folder"
  with_hosts "$agent" mirror "$runtime" "$folder" bootstrap "$address"
  case $runtime:$config in
    cri-o:*) say "CRI-O uses the mirror once it is started or reloaded" ;;
    *: | *"$folder"*) ;;
    *) say "warning: containerd's config_path is not $folder, so it does not use the mirror" ;;
  esac
}

check_sandbox_image() {
  image=$(printf %s "$config" | sed -nE "s/^[# ]*(sandbox_image|sandbox|pause_image) = [\"'](.+)[\"']/\\2/p" | head -n 1)
  [ -n "$image" ] || return 0
  if ctr -n k8s.io images ls -q 2>/dev/null | grep -qxF "$image" || crictl inspecti "$image" >/dev/null 2>&1; then return; fi
  name=${image#"$address"/}
  case $name in *@*) tag=${name#*@} ;; *) tag=${name##*:} ;; esac
  if ! ask "$(printf %s "${name%@*}" | sed 's/:[^/]*$//; s/:/__/')/manifests/$tag" >/dev/null; then
    say "warning: the sandbox image $image is neither present nor in the seed, so no pod will start"
  elif [ "$name" = "$image" ] && [ -z "$mirrors" ]; then
    say "warning: the sandbox image $image is not present, and the runtime finds it in the seed only with --mirror"
  fi
}

install() {
  [ "$run_as" != systemd ] || have systemctl || fail "there is no systemd here; use --run-as process"
  make_folder "$install_dir"
  [ -d "$state" ] || mkdir -m 700 "$state" || fail "cannot write to $install_dir; choose another --install-dir"
  ! recall "$state/run-as" || [ "$value" = "$run_as" ] || fail "a seed runs here as $value; uninstall it first"
  remember "$state/run-as" "$run_as"
  place_files
  fetch_injector
  if [ -n "$mirrors" ] || [ -e "$state/mirror" ]; then fetch_agent; fi
  echo "$sums_sha256 SHA256SUMS" | with_urls fetch
  grep -v -e ' ociseed-injector-' -e ' ociseed-agent-' "$release/SHA256SUMS" | with_urls fetch
  start
  await "the seed, run as $run_as, does not answer on $address" is_up
  for old in "$install_dir"/ociseed-release-*; do [ "$old" = "$release" ] || rm -rf "$old"; done
  say "the seed answers on $address"

  with_awaited await_paths
  if [ -S /run/crio/crio.sock ] || { have crio && ! have containerd; }; then
    runtime=cri-o folder=$crio_folder config=$(crio config 2>/dev/null) || :
  else
    runtime=containerd folder=$containerd_folder config=$(containerd config dump 2>/dev/null) || :
  fi
  if [ -n "$mirrors" ]; then mirror "$folder"; else unmirror; fi
  check_sandbox_image
  [ -n "$then_command" ] || return 0
  if [ -e "$unless_exists" ]; then say "$unless_exists exists, so the command is skipped"; return; fi
  umask "$old_umask"
  exec sh -c -- "$then_command"
}

uninstall() { # [--keep-files]
  recall "$state/run-as" || { say "nothing is installed in $install_dir"; return; }
  run_as=$value
  if [ -e "$state/mirror" ]; then fetch_agent; unmirror; fi
  stop_process
  [ "$run_as" != systemd ] || systemctl -q disable --now ociseed.service || :
  for record in "$state"/file-*.path; do
    recall "$record" || continue
    [ -n "$*" ] && [ "$value" != "$service_path" ] && [ "$value" != "$program" ] || take_back "${record%.path}" "$value"
  done
  [ "$run_as" != systemd ] || systemctl daemon-reload || :
  set --
  for record in "$state"/folder-*; do ! recall "$record" || set -- "$@" "$value"; done
  rm -rf "$state" "$install_dir"/ociseed-release-*
  for _; do rmdir "$@" 2>/dev/null || :; done
  say "the seed is uninstalled"
}

old_umask=$(umask)
umask 022
case $* in
  '' | install) install ;;
  uninstall | 'uninstall --keep-files') shift; uninstall "$@" ;;
  *) say "usage: $0 [uninstall [--keep-files]]"; exit 2 ;;
esac

//! The script: settings, in which every value is quoted, and then the fixed text of `script.sh`. No I/O.

use super::public::Published;
use super::{Options, PlacedFile, RunAs, service};
use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ociseed_images::compression::gzip;
use ociseed_node::Arch;
use ociseed_node::runtime::Runtime;
use ociseed_registry::digest::Digest;
use std::collections::BTreeSet;

pub const OPENING: &str =
    "#!/bin/sh\n# Written by ociseed bootstrap. Usage: sh bootstrap.sh [uninstall [--keep-files]]\n";
/// shellcheck takes a `$`, a backslash or a typographic quote in a quoted value for a mistake.
const PRELUDE: &str = "# shellcheck disable=SC1003,SC1112,SC2016\nset -eu\n";

pub fn generate(options: &Options, published: &Published, hosts: &BTreeSet<String>) -> Result<String> {
    let release_id = &published.sums.hex()[..12];
    let release = format!("{}/ociseed-release-{release_id}", options.install_dir);
    let service_file = |is_copied| service::file(options, &release, &published.seed_file.sha256, is_copied);
    let (service, of_copy) =
        (service_file(false)?, service_file(true)?.filter(|_| matches!(options.run_as, RunAs::Systemd)));
    let injector_sum = |arch| published.injectors.get(&arch).map_or("", Digest::hex);
    let agent_sum = |arch| published.agents.get(&arch).map_or("", Digest::hex);
    let run_as = match options.run_as {
        RunAs::Systemd => "systemd",
        RunAs::StaticPod { .. } => "static-pod",
        RunAs::Process => "process",
    };
    let settings = [
        ("install_dir", options.install_dir.as_str()),
        ("release_id", release_id),
        ("listen", &options.listen.to_string()),
        ("address", &options.address().to_string()),
        ("run_as", run_as),
        ("service_path", service.as_ref().map_or("", |(path, _)| path)),
        ("program", service::PROGRAM),
        ("patience", &options.timeout.as_secs().max(1).to_string()),
        ("proxy", options.proxy.as_deref().unwrap_or_default()),
        ("direct", &options.no_proxy.join(",")),
        ("mirrors", if options.mirror { "yes" } else { "" }),
        ("mirror_dir", options.mirror_dir.as_deref().unwrap_or_default()),
        ("containerd_folder", Runtime::Containerd.usual_folder()),
        ("crio_folder", Runtime::Crio.usual_folder()),
        ("then_command", options.then.as_deref().unwrap_or_default()),
        ("unless_exists", options.unless_exists.as_deref().unwrap_or_default()),
        ("amd64_sha256", injector_sum(Arch::Amd64)),
        ("arm64_sha256", injector_sum(Arch::Arm64)),
        ("amd64_agent_sha256", agent_sum(Arch::Amd64)),
        ("arm64_agent_sha256", agent_sum(Arch::Arm64)),
        ("sums_sha256", published.sums.hex()),
        ("payload_sha256", published.seed_file.sha256.hex()),
        ("index_sha256", published.seed_file.index.hex()),
    ];
    let mut script = [OPENING, PRELUDE].concat();
    script.extend(settings.map(|(name, value)| format!("{name}={}\n", quoted(value))));

    let hosts: Vec<String> = hosts.iter().filter(|_| options.mirror).cloned().collect();
    for (name, values) in [("with_urls", &options.urls), ("with_awaited", &options.wait_for), ("with_hosts", &hosts)] {
        let words: String = values.iter().map(|value| format!(" {}", quoted(value))).collect();
        script += &format!("{name}() {{ \"$@\"{words}; }}\n");
    }
    let [service, of_copy] = [service, of_copy].map(|own| {
        let place =
            |(path, text): (_, String)| placing(path, 0o644, text.as_bytes(), &format!("printf %s {}", quoted(&text)));
        own.map(place).unwrap_or_default()
    });
    let file = |file: &PlacedFile| {
        Ok(placing(
            &file.path,
            file.mode,
            &file.content,
            &format!("unpack {}", quoted(&STANDARD.encode(gzip(&file.content)?))),
        ))
    };
    let files: String = options.files.iter().map(file).collect::<Result<_>>()?;
    for (name, body) in [("place_service", service), ("place_service_of_copy", of_copy), ("place_files", files)] {
        script += &format!("{name}() {{\n{}}}\n", if body.is_empty() { "  :\n" } else { &body });
    }
    Ok(script + include_str!("script.sh").split_once('\n').map_or("", |(_, body)| body))
}

fn placing(path: &str, mode: u32, content: &[u8], writer: &str) -> String {
    format!("  place {} {mode:04o} {} {writer}\n", quoted(path), Digest::of(content).hex())
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

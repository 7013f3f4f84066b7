//! containerd's `<host>/hosts.toml`. A new one hides what applied before, so it starts as a copy of that.

use super::Mirror;
use super::file::{self, File};
use super::toml::{self, quoted};
use std::path::{Path, PathBuf};

const FILE: &str = "hosts.toml";
const DEFAULT: &str = "_default";
/// containerd takes a relative path from the folder of the file that holds it.
const TO_DEFAULT: &str = "../_default/";

/// Every file that may hold a block.
pub fn paths(root: &Path) -> Vec<PathBuf> {
    file::names(root).iter().map(|name| root.join(name).join(FILE)).collect()
}

pub fn files(root: &Path, mirror: &Mirror) -> Result<Vec<File>, String> {
    let url = format!("http://{}", mirror.address);
    let mut files = Vec::new();
    for host in &mirror.hosts {
        let folder = folder_of(root, host);
        let mut file = File::read(root, &folder.join(FILE))?;
        if file.made.folder {
            let default = File::read(root, &root.join(DEFAULT).join(FILE))?;
            file.text =
                if default.made.file { certificates(&root.join(DEFAULT), TO_DEFAULT) } else { moved(&default.text) };
            file.model = default.path;
        } else if file.made.file {
            file.text = certificates(&folder, "");
        }
        let place =
            place_for(&file.text, &url).map_err(|cause| format!("cannot edit {}: {cause}", file.path.display()))?;
        // No TLS setting may go in here: any would make containerd open with TLS.
        file.block =
            place.map(|place| (place, format!("[host.\"{url}\"]\n  capabilities = [\"pull\", \"resolve\"]\n")));
        files.push(file);
    }
    Ok(files)
}

/// containerd looks for `host_port_` before `host:port`.
fn folder_of(root: &Path, host: &str) -> PathBuf {
    let portable = host.rsplit_once(':').map(|(name, port)| root.join(format!("{name}_{port}_")));
    portable.filter(|folder| folder.exists()).unwrap_or(root.join(host))
}

/// Before the site's own mirrors, since they are tried in order. `None` if the site names `url` itself.
fn place_for(text: &str, url: &str) -> Result<Option<usize>, &'static str> {
    let statements = toml::statements(text);
    let mut top_level = statements.iter().take_while(|statement| !statement.opens_with(&["["]));
    if top_level.any(|statement| statement.opens_with(&["host", "="])) {
        return Err("its hosts are an inline table, which cannot be added to: write them as [host.\"URL\"]");
    }
    if statements.iter().any(|statement| statement.opens_with(&["[", "host", ".", url])) {
        return Ok(None);
    }
    let first = statements.iter().find(|statement| statement.opens_with(&["[", "host", "."]));
    Ok(Some(first.map_or(text.len(), |statement| statement.start)))
}

/// `_default`'s text, for a file in another folder.
fn moved(text: &str) -> String {
    let (mut moved, mut copied) = (String::new(), 0);
    // Inside the value of `ca` or `client`: how many lists are open.
    let mut depth: Option<usize> = None;
    let mut previous = "";
    for token in toml::tokens(text) {
        depth = match (token.text, depth) {
            ("=", _) => matches!(previous, "ca" | "client").then_some(0),
            ("[", Some(open)) => Some(open + 1),
            ("]", Some(open)) => open.checked_sub(1).filter(|open| *open > 0),
            (_, Some(open)) if token.is_string() => {
                if !token.word().is_empty() && !token.word().starts_with('/') {
                    let path = token.start + token.text.len() - token.text.trim_start_matches(['"', '\'']).len();
                    moved.extend([&text[copied..path], TO_DEFAULT]);
                    copied = path;
                }
                (open > 0).then_some(open)
            }
            _ => depth,
        };
        previous = token.word();
    }
    moved + &text[copied..]
}

/// Without a `hosts.toml`, containerd loads the certificates in a folder by their endings.
fn certificates(folder: &Path, prefix: &str) -> String {
    let names = file::names(folder);
    let path = |name: &str| quoted(&[prefix, name].concat());
    let (mut authorities, mut clients) = (Vec::new(), Vec::new());
    for name in &names {
        if name.ends_with(".crt") {
            authorities.push(path(name));
        } else if let Some(stem) = name.strip_suffix(".cert") {
            let key = [stem, ".key"].concat();
            clients.push(format!("[{}, {}]", path(name), if names.contains(&key) { path(&key) } else { quoted("") }));
        }
    }
    let line = |key: &str, items: &[String]| {
        if items.is_empty() { String::new() } else { format!("{key} = [{}]\n", items.join(", ")) }
    };
    line("ca", &authorities) + &line("client", &clients)
}

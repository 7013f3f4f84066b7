//! A drop-in for CRI-O's `registries.conf.d`. Its tables replace the site's of the same prefix, so they repeat those.

use super::Mirror;
use super::file::{self, File};
use super::toml::{self, Statement};
use ociseed_registry::fatal::Fatal;
use ociseed_registry::name::Repository;
use std::path::{Path, PathBuf};

/// Drop-ins are read in the order of their names, and the last one wins.
const FILE: &str = "zz-ociseed.conf";

pub fn path(root: &Path) -> PathBuf {
    root.join(FILE)
}

/// One `[[registry]]`, as lines.
#[derive(Clone, Default)]
struct Table {
    prefix: Option<String>,
    location: Option<String>,
    other_keys: String,
    mirrors: String,
    mirrors_only_digests: bool,
    has_inline_mirrors: bool,
}

impl Table {
    fn prefix(&self) -> &str {
        self.prefix.as_ref().or(self.location.as_ref()).map_or("", |prefix| prefix.trim_end_matches('/'))
    }
}

pub fn files(root: &Path, mirror: &Mirror) -> Result<Vec<File>, Fatal> {
    let drop_ins = file::names(root).into_iter().filter(|name| name.ends_with(".conf") && name != FILE);
    let mut site: Vec<Table> = Vec::new();
    let mut short_names: Vec<&String> = mirror.short_names.iter().collect();
    let mut searches_docker_hub = false;
    for path in [root.with_file_name("registries.conf")].into_iter().chain(drop_ins.map(|name| root.join(name))) {
        let text = file::read_text(&path)?.unwrap_or_default();
        for statement in toml::statements(&text) {
            if statement.opens_with(&["unqualified-search-registries"]) {
                searches_docker_hub = statement.tokens.iter().any(|token| token.word() == "docker.io");
            }
            // The site's own alias stays.
            short_names.retain(|name| !statement.value_of(name).is_some_and(|value| value.contains('/')));
        }
        for table in tables(&text) {
            site.retain(|earlier| earlier.prefix() != table.prefix());
            site.push(table);
        }
    }
    let mut body = String::new();
    for host in &mirror.hosts {
        for table in tables_of(host, &site) {
            body += &with_mirror(&table, host, mirror)?;
        }
    }
    if let Some(seed) = mirror.seed.map(|own| own.to_string())
        && !mirror.hosts.contains(&seed)
        && site.iter().all(|table| table.prefix() != seed)
    {
        body += &format!("[[registry]]\nlocation = \"{seed}\"\ninsecure = true\n");
    }
    // With several registries to search, CRI-O refuses a short name that has no alias.
    if searches_docker_hub && !short_names.is_empty() {
        body += "[aliases]\n";
        for name in short_names {
            let owner = if name.contains('/') { "" } else { "library/" };
            body += &["\"", name, "\" = \"docker.io/", owner, name, "\"\n"].concat();
        }
    }
    let mut file = File::read(root, &path(root))?;
    file.block = Some((file.text.len(), body));
    Ok(vec![file])
}

fn tables(text: &str) -> Vec<Table> {
    let statements = toml::statements(text);
    let is_mirror = |statement: &Statement| statement.opens_with(&["[", "[", "registry", ".", "mirror"]);
    let mut tables = Vec::new();
    for section in statements.chunk_by(|_, next| !next.opens_with(&["["]) || is_mirror(next)) {
        let Some((_, body)) =
            section.split_first().filter(|(header, _)| header.opens_with(&["[", "[", "registry", "]"]))
        else {
            continue;
        };
        let mut table = Table::default();
        for statement in body {
            let (value, line) =
                (|key| statement.value_of(key).map(String::from), [statement.written(text), "\n"].concat());
            if is_mirror(statement) || !table.mirrors.is_empty() {
                table.mirrors += &line;
                if is_mirror(statement) && table.mirrors_only_digests {
                    table.mirrors += "pull-from-mirror = \"digest-only\"\n";
                }
            } else if let Some(prefix) = value("prefix") {
                table.prefix = Some(prefix).filter(|prefix| !prefix.is_empty());
            } else if let Some(location) = value("location") {
                table.location = Some(location).filter(|location| !location.is_empty());
            } else if let Some(only_digests) = value("mirror-by-digest-only") {
                // It would keep tags from the seed too, so it moves into each of the site's mirrors.
                table.mirrors_only_digests = only_digests == "true";
            } else {
                table.has_inline_mirrors |= value("mirror").is_some();
                table.other_keys += &line;
            }
        }
        tables.push(table);
    }
    tables
}

/// The longest prefix wins, so every table below `host` needs the mirror too.
fn tables_of(host: &str, site: &[Table]) -> Vec<Table> {
    let is_below =
        |table: &&Table| table.prefix().strip_prefix(host).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    let mut own: Vec<Table> = site.iter().filter(is_below).cloned().collect();
    if own.iter().all(|table| table.prefix() != host) {
        let wildcards =
            site.iter().filter(|table| table.prefix().strip_prefix('*').is_some_and(|domain| host.ends_with(domain)));
        let general = wildcards.max_by_key(|table| table.prefix().len()).cloned().unwrap_or_default();
        own.push(Table { prefix: Some(host.into()), ..general });
    }
    own
}

fn with_mirror(table: &Table, host: &str, mirror: &Mirror) -> Result<String, String> {
    let (prefix, Table { other_keys, mirrors, .. }) = (table.prefix(), table);
    if table.has_inline_mirrors {
        return Err(format!(
            "the mirrors of {prefix} are an inline list, which cannot be added to: write them as [[registry.mirror]]"
        ));
    }
    // CRI-O does not say which host it means, so that goes into the path.
    let sample = Repository::on_host(host, "a/b");
    let served = sample.as_ref().and_then(|sample| sample.served().split('/').next()).unwrap_or(host);
    Ok(format!(
        "[[registry]]\nprefix = \"{prefix}\"\nlocation = \"{}\"\n{other_keys}\
         [[registry.mirror]]\nlocation = \"{}/{served}{}\"\ninsecure = true\n{mirrors}",
        table.location.as_deref().unwrap_or(prefix),
        mirror.address,
        prefix.strip_prefix(host).unwrap_or_default(),
    ))
}

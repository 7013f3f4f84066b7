//! A drop-in for CRI-O's `registries.conf.d`. Its tables replace the site's of the same prefix, so they repeat those.

use super::Mirror;
use super::file::{self, File};
use ociseed_registry::fatal::Fatal;
use ociseed_registry::name::Repository;
use std::path::{Path, PathBuf};
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, value};

/// Drop-ins are read in the order of their names, and the last one wins.
const FILE: &str = "zz-ociseed.conf";

pub fn path(root: &Path) -> PathBuf {
    root.join(FILE)
}

/// What the site's own files say, the later ones over the earlier.
#[derive(Default)]
struct Site {
    registries: Vec<Table>,
    aliases: Vec<String>,
    searches_docker_hub: bool,
}

impl Site {
    fn read(root: &Path) -> Result<Self, Fatal> {
        let mut paths = vec![root.with_file_name("registries.conf")];
        for name in file::names(root) {
            if name.ends_with(".conf") && name != FILE {
                paths.push(root.join(name));
            }
        }
        let mut site = Self::default();
        for path in paths {
            let text = file::read_text(&path)?.unwrap_or_default();
            site.add(&file::parse(&path, &text)?.into_mut());
        }
        Ok(site)
    }

    fn add(&mut self, document: &DocumentMut) {
        if let Some(searched) = document.get("unqualified-search-registries").and_then(Item::as_array) {
            self.searches_docker_hub = searched.iter().any(|host| host.as_str() == Some("docker.io"));
        }
        if let Some(aliases) = document.get("aliases").and_then(Item::as_table_like) {
            for (name, target) in aliases.iter() {
                self.aliases.retain(|earlier| earlier != name);
                // An empty one takes an earlier alias back.
                if target.as_str() != Some("") {
                    self.aliases.push(name.into());
                }
            }
        }
        for registry in tables(document.get("registry")) {
            self.registries.retain(|earlier| prefix_of(earlier) != prefix_of(&registry));
            self.registries.push(registry);
        }
    }

    /// The longest prefix wins, so every table below `host` needs the mirror too.
    fn registries_of(&self, host: &str) -> Vec<Table> {
        let is_below = |registry: &&Table| prefix_of(registry).split('/').next() == Some(host);
        let mut registries: Vec<Table> = self.registries.iter().filter(is_below).cloned().collect();
        if registries.iter().all(|registry| prefix_of(registry) != host) {
            let is_wildcard =
                |registry: &&Table| prefix_of(registry).strip_prefix('*').is_some_and(|end| host.ends_with(end));
            let wildcard = self.registries.iter().filter(is_wildcard).max_by_key(|registry| prefix_of(registry).len());
            let mut registry = wildcard.cloned().unwrap_or_default();
            registry.insert("prefix", value(host));
            registries.push(registry);
        }
        registries
    }
}

pub fn files(root: &Path, mirror: &Mirror) -> Result<Vec<File>, Fatal> {
    let site = Site::read(root)?;
    let mut registries = ArrayOfTables::new();
    for host in &mirror.hosts {
        for registry in site.registries_of(host) {
            registries.push(with_mirror(&registry, host, mirror));
        }
    }
    if let Some(seed) = mirror.seed.map(|address| address.to_string())
        && mirror.authority.is_none()
        && !mirror.hosts.contains(&seed)
        && site.registries.iter().all(|registry| prefix_of(registry) != seed)
    {
        registries.push(our_entry(seed, mirror));
    }
    let mut document = DocumentMut::new();
    document.insert("registry", registries.into());

    // With several registries to search, CRI-O refuses a short name that has no alias. The site's own alias stays.
    let mut aliases = Table::new();
    for name in mirror.short_names.iter().filter(|name| !site.aliases.contains(name)) {
        let owner = if name.contains('/') { "" } else { "library/" };
        aliases.insert(name, value(format!("docker.io/{owner}{name}")));
    }
    if site.searches_docker_hub && !aliases.is_empty() {
        document.insert("aliases", aliases.into());
    }
    let mut file = File::read(root, &path(root))?;
    file.block = Some((file.text.len(), document.to_string()));
    Ok(vec![file])
}

/// They may be written as `[[name]]`, or as an inline list.
fn tables(item: Option<&Item>) -> ArrayOfTables {
    item.and_then(|item| item.clone().into_array_of_tables().ok()).unwrap_or_default()
}

fn text_of<'a>(table: &'a Table, key: &str) -> Option<&'a str> {
    table.get(key)?.as_str().filter(|text| !text.is_empty())
}

fn prefix_of(registry: &Table) -> &str {
    text_of(registry, "prefix").or(text_of(registry, "location")).unwrap_or_default().trim_end_matches('/')
}

fn our_entry(location: String, mirror: &Mirror) -> Table {
    let mut entry = Table::new();
    entry.insert("location", value(location));
    if mirror.authority.is_none() {
        entry.insert("insecure", value(true));
    }
    entry
}

/// Without the comments, and without the place that they had in the site's file.
fn copy_values(from: &Table, to: &mut Table, except: &[&str]) {
    for (key, item) in from.iter().filter(|(key, _)| !except.contains(key)) {
        if let Some(setting) = item.as_value() {
            let mut setting = setting.clone();
            setting.decor_mut().clear();
            to.insert(key, value(setting));
        }
    }
}

fn with_mirror(registry: &Table, host: &str, mirror: &Mirror) -> Table {
    let prefix = prefix_of(registry);
    // CRI-O does not say which host it means, so that goes into the path.
    let sample = Repository::on_host(host, "a/b");
    let served = sample.as_ref().and_then(|sample| sample.served().split('/').next()).unwrap_or(host);
    let below = prefix.strip_prefix(host).unwrap_or_default();
    let mut mirrors = ArrayOfTables::new();
    mirrors.push(our_entry(format!("{}/{served}{below}", mirror.address), mirror));
    for of_the_site in tables(registry.get("mirror")) {
        let mut entry = Table::new();
        copy_values(&of_the_site, &mut entry, &[]);
        // This would keep tags from the seed too, so it moves into each of the site's mirrors.
        if registry.get("mirror-by-digest-only").and_then(Item::as_bool) == Some(true) {
            entry.insert("pull-from-mirror", value("digest-only"));
        }
        mirrors.push(entry);
    }

    let mut table = Table::new();
    table.insert("prefix", value(prefix));
    table.insert("location", value(text_of(registry, "location").unwrap_or(prefix)));
    copy_values(registry, &mut table, &["prefix", "location", "mirror", "mirror-by-digest-only"]);
    table.insert("mirror", mirrors.into());
    table
}

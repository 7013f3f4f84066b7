//! The files that a source's `valueFiles` and `fileParameters` stand for.

use super::application::{Source, sources_of, tree_at};
use crate::gitops::git::{Place, Tree, has_wildcard};
use crate::gitops::target::{Installation, Values};
use crate::yaml::{items, text};
use ociseed_images::remote::without_login;
use std::collections::BTreeSet;

pub struct ValueFiles<'a>(pub &'a Source<'a>);

enum Location {
    /// A path in that tree.
    InGit(Tree, String),
    InRemoteChart(String),
}

impl ValueFiles<'_> {
    /// A file counts once. One that is named outright counts at that place, even if a glob before it matches it.
    pub fn all(&self, installation: &mut Installation) -> Vec<Values> {
        let helm = &self.0.fields["helm"];
        let is_optional = helm["ignoreMissingValueFiles"] == true;
        let mut locations = Vec::new();
        for written in items(&helm["valueFiles"]) {
            let location = self.locate(&text(written), installation);
            locations.extend(installation.or_unread(location));
        }
        let named = locations.iter().filter_map(|location| match location {
            Location::InGit(tree, path) if !has_wildcard(path) => Some(tree.place(path)?.path()),
            _ => None,
        });
        let named: BTreeSet<_> = named.collect();

        let mut values = Vec::new();
        let mut taken = BTreeSet::new();
        for location in locations {
            let (tree, path) = match location {
                Location::InGit(tree, path) => (tree, path),
                Location::InRemoteChart(pattern) => {
                    values.push(Values::InChart { pattern, is_optional });
                    continue;
                }
            };
            let found = files_at(&tree, &path, is_optional);
            for place in installation.or_unread(found).unwrap_or_default() {
                let counts_elsewhere = has_wildcard(&path) && named.contains(&place.path());
                if !counts_elsewhere && taken.insert(place.path()) {
                    values.push(Values::InGit(place));
                }
            }
        }
        values
    }

    pub fn for_a_parameter(&self, written: &str, installation: &mut Installation) -> Result<Place, String> {
        match self.locate(written, installation)? {
            Location::InGit(tree, path) => tree.require(&path),
            Location::InRemoteChart(_) => {
                Err("its field helm.fileParameters is not followed into a remote chart".into())
            }
        }
    }

    fn locate(&self, written: &str, installation: &mut Installation) -> Result<Location, String> {
        let source = self.0;
        if let Some((name, path)) = written.strip_prefix('$').and_then(|rest| rest.split_once('/'))
            && !name.starts_with(['{', '$'])
            && !name.starts_with("ARGOCD_")
        {
            let lender = sources_of(source.object).iter().find(|other| other["ref"] == name);
            let lender = lender.ok_or(format!("no source has the ref {name}"))?;
            let path = source.with_variables(path, installation);
            let tree = tree_at(&lender["repoURL"], &lender["targetRevision"], &path, source.context, installation)?;
            return Ok(Location::InGit(tree, path));
        }

        let path = source.with_variables(written, installation);
        if path.contains("://") {
            installation.downloads.insert(without_login(&path));
            return Err(format!("its values are at {}", without_login(&path)));
        }
        Ok(match &source.place {
            Some(place) => Location::InGit(place.tree.clone(), place.join(&path)),
            None => Location::InRemoteChart(path),
        })
    }
}

fn files_at(tree: &Tree, path: &str, is_optional: bool) -> Result<Vec<Place>, String> {
    // A parameter that no generator has filled in is no glob.
    let is_glob = has_wildcard(path) && !path.contains("{{");
    let mut files = if is_glob { tree.matching(path, false)? } else { tree.place(path).into_iter().collect() };
    files.retain(|place| place.path().is_file());
    if files.is_empty() && !is_optional {
        return Err(tree.require(path).err().unwrap_or(format!("its values {path} are not a file")));
    }
    Ok(files)
}

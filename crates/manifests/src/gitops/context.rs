//! What an object can see from where it was found.

use super::argo::GoTemplates;
use super::git::{Checkouts, GitSource, Tree};
use super::objects::{Found, Lineage, Objects, data_of};
use super::target::Installation;
use crate::yaml::text;
use serde_json::Value;
use std::collections::BTreeMap;

pub struct Context<'a> {
    pub objects: &'a Objects,
    /// That of the text which the object is in.
    pub lineage: &'a Lineage,
    pub checkouts: &'a Checkouts,
    pub templates: &'a GoTemplates,
}

impl<'a> Context<'a> {
    /// The object that `reference` of `user` names. The error says why there is none.
    pub fn object(
        &self,
        kind: &str,
        reference: &Value,
        user: &Value,
        installation: &mut Installation,
    ) -> Result<&'a Value, String> {
        let name = text(&reference["name"]);
        match self.objects.find(kind, reference, user, self.lineage) {
            Found::One(object) => Ok(object),
            Found::None => {
                installation.lacks_an_object = true;
                Err(format!("its {kind} {name} is not among the manifests"))
            }
            Found::Several => Err(format!(
                "the manifests have several different {kind}s called {name}; give one cluster's folder at a time"
            )),
        }
    }

    /// The same for a ConfigMap or a Secret, which must not be encrypted.
    pub fn data(
        &self,
        kind: &str,
        reference: &Value,
        user: &Value,
        installation: &mut Installation,
    ) -> Result<(&'a Value, BTreeMap<String, String>), String> {
        let object = self.object(kind, reference, user, installation)?;
        let data = data_of(object).ok_or(format!("its {kind} {} is encrypted", text(&reference["name"])))?;
        Ok((object, data))
    }

    /// The files of `source`, of which `path` is wanted. Where the revision is not here, it says so and gives what is checked out.
    pub fn tree(&self, source: &GitSource, path: &str, installation: &mut Installation) -> Result<Tree, String> {
        let (tree, doubt) = self.checkouts.tree(source, path, self.lineage.checkout)?;
        installation.unread.extend(doubt);
        Ok(tree)
    }
}

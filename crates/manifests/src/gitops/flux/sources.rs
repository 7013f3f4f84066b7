//! The files that a `sourceRef` stands for.

use super::fields;
use crate::gitops::context::Context;
use crate::gitops::git::{GitSource, Place, Revision, Tree};
use crate::gitops::target::Installation;
use crate::yaml::{items, text};
use ociseed_images::remote::without_login;
use serde_json::Value;

/// What `flux bootstrap` calls the repository that it installs from.
pub const BOOTSTRAP: &str = "flux-system";

/// A source's files: those of a tree, from one of its folders down.
pub struct Artifact {
    tree: Tree,
    /// Empty, or with a slash at its end.
    folder: String,
}

impl Artifact {
    /// `path` is what `user` wants of it.
    pub fn of(
        reference: &Value,
        path: &str,
        user: &Value,
        context: &Context,
        installation: &mut Installation,
    ) -> Result<Self, String> {
        let (reference, user, folder) = if reference["kind"] == "ExternalArtifact" {
            generated(reference, context, installation)?
        } else {
            (reference, user, String::new())
        };
        let source = git_source(reference, user, context, installation);
        let tree = context.tree(&source, &below(&folder, path), installation)?;
        Ok(Self { tree, folder })
    }

    pub fn require(&self, path: &str) -> Result<Place, String> {
        self.tree.require(&below(&self.folder, path))
    }
}

fn below(folder: &str, path: &str) -> String {
    format!("{folder}{}", path.trim_start_matches("./"))
}

/// Where the source cannot be seen, it says so and lets this checkout stand in, so that a waiver still carries most images.
fn git_source(reference: &Value, user: &Value, context: &Context, installation: &mut Installation) -> GitSource {
    let kind = text(&reference["kind"]);
    let is_bootstrap = reference["name"] == BOOTSTRAP;
    let mut source = GitSource { url: None, revision: Revision::CheckedOut, is_bootstrap };
    let object = match context.object(&kind, reference, user, installation) {
        Ok(object) => object,
        // The Flux operator makes that one in the cluster.
        Err(_) if is_bootstrap && kind == "GitRepository" && installation.lacks_an_object => return source,
        Err(why) => {
            installation.unread.insert(why);
            return source;
        }
    };

    source.url = object["spec"]["url"].as_str().map(String::from);
    if kind == "GitRepository" {
        installation.check_fields("its GitRepository's", object, fields::GIT_REPOSITORY);
        source.revision = revision(&object["spec"]["ref"]);
    } else {
        let address = without_login(&source.url.clone().unwrap_or(text(&object["spec"]["endpoint"])));
        installation.unread.insert(format!("its files are in the {kind} at {address}, which is not read"));
    }
    source
}

/// In the order of Flux's precedence.
fn revision(reference: &Value) -> Revision {
    let field = |key: &str| Some(text(&reference[key])).filter(|value| !value.is_empty());
    let exact = field("commit").or(field("name")).map(Revision::Exact);
    let tagged = field("semver").map(Revision::Range).or(field("tag").map(Revision::Tag));
    exact.or(tagged).or(field("branch").map(Revision::Branch)).unwrap_or(Revision::Head)
}

/// The source that an `ArtifactGenerator` makes an artifact from, that generator, and the source's folder that is the artifact's top.
fn generated<'a>(
    reference: &Value,
    context: &Context<'a>,
    installation: &mut Installation,
) -> Result<(&'a Value, &'a Value, String), String> {
    let name = &reference["name"];
    let found = context.objects.of_kind("ArtifactGenerator", context.lineage).into_iter().find_map(|generator| {
        let artifact = items(&generator["spec"]["artifacts"]).iter().find(|artifact| artifact["name"] == *name)?;
        Some((generator, artifact))
    });
    let Some((generator, artifact)) = found else {
        installation.lacks_an_object = true;
        return Err(format!("nothing among the manifests makes its ExternalArtifact {}", text(name)));
    };
    installation.check_fields("its ExternalArtifact's", artifact, fields::GENERATED_ARTIFACT);

    let mut tops: Vec<_> = items(&artifact["copy"]).iter().map(top_of_copy).collect();
    tops.dedup();
    let sources = items(&generator["spec"]["sources"]);
    match &tops[..] {
        [Some((alias, folder))] if let Some(source) = sources.iter().find(|source| source["alias"] == *alias) => {
            Ok((source, generator, folder.clone()))
        }
        _ => Err(format!("its ExternalArtifact {} is put together from more than one folder", text(name))),
    }
}

/// `@ALIAS/apps/base/**` to `@artifact/base/` gives ALIAS and `apps/`.
fn top_of_copy(copy: &Value) -> Option<(String, String)> {
    let from = copy["from"].as_str()?.strip_prefix('@')?.strip_suffix("**")?;
    let to = copy["to"].as_str()?.strip_prefix("@artifact")?;
    let top = format!("{}/", from.strip_suffix(to)?);
    let (alias, folder) = top.split_once('/')?;
    Some((alias.into(), folder.into()))
}

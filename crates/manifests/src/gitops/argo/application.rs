//! Argo CD's `Application`.

use super::fields;
use super::value_files::ValueFiles;
use crate::charts::{Asker, Life, Remote, schema, version};
use crate::gitops::context::Context;
use crate::gitops::git::{GitSource, Place, Revision, Tree};
use crate::gitops::target::{ChartSource, ChartTarget, FolderTarget, Installation, Layout, Target, first_given};
use crate::kustomize::{Edits, FILE_NAMES, ImageRule};
use crate::yaml::{self, items, text};
use ociseed_images::remote::without_login;
use ociseed_registry::name::Written;
use regex::{Captures, Regex};
use serde_json::{Map, Value};
use std::sync::LazyLock;

/// `$NAME`, `${NAME}`, or `$$` for a dollar.
static VARIABLE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"(?-u)\$(?:\$|\{(\w+)\}|(\w+))").ok());

pub fn application(object: &Value, context: &Context, installation: &mut Installation) -> Result<(), String> {
    installation.check_fields("its", object, fields::APPLICATION);
    for source in sources_of(object) {
        // One with only a `ref` lends its files to another.
        if source["ref"].is_null() || first_given([&source["path"], &source["chart"]]).is_some() {
            let target = Source { object, fields: source.clone(), context, place: None }.target(installation);
            let target = installation.or_unread(target);
            installation.targets.extend(target);
        }
    }
    Ok(())
}

pub fn sources_of(application: &Value) -> &[Value] {
    let spec = &application["spec"];
    if items(&spec["sources"]).is_empty() { std::slice::from_ref(&spec["source"]) } else { items(&spec["sources"]) }
}

/// The files of the repository at `url`, of which `path` is wanted.
pub fn tree_at(
    url: &Value,
    revision: &Value,
    path: &str,
    context: &Context,
    installation: &mut Installation,
) -> Result<Tree, String> {
    let (url, name) = (text(url), text(revision));
    let revision = if name.is_empty() || name == "HEAD" { Revision::Head } else { Revision::Any(name) };
    let tree = context.tree(&GitSource { url: Some(url.clone()), revision, is_bootstrap: false }, path, installation);
    if tree.is_err() && !url.contains("{{") {
        installation.downloads.insert(without_login(&url));
    }
    tree
}

/// One source of an application.
pub struct Source<'a> {
    pub object: &'a Value,
    pub fields: Value,
    pub context: &'a Context<'a>,
    /// Its folder, if it is in Git.
    pub place: Option<Place>,
}

impl Source<'_> {
    fn target(mut self, installation: &mut Installation) -> Result<Target, String> {
        let [url, chart, version, path] =
            ["repoURL", "chart", "targetRevision", "path"].map(|key| text(&self.fields[key]));
        if !self.fields["plugin"].is_null() {
            return Err("its source's field plugin has a plugin of Argo CD render it".into());
        }
        if url.is_empty() {
            return Err("it names no repository".into());
        }
        if let Some(field) = [&url, &chart, &version, &path].into_iter().find(|field| field.contains("{{")) {
            return Err(format!("its source has {}, for which no generator gives a value", without_login(field)));
        }
        if let Some(remote) = remote_chart(&url, &chart, &version) {
            installation.check_fields("its source's", &self.fields, fields::SOURCE);
            if url.starts_with("oci://") && !matches!(path.as_str(), "" | "." | "./") {
                return Err(format!("its field path takes the folder {path} of an artifact, which is not followed"));
            }
            return self.chart(ChartSource::Remote(remote), installation);
        }

        let tree = tree_at(&self.fields["repoURL"], &self.fields["targetRevision"], &path, self.context, installation)?;
        let place = tree.require(&path)?;
        self.merge_source_files(&place)?;
        installation.check_fields("its source's", &self.fields, fields::SOURCE);
        self.place = Some(place.clone());

        // What the source has settings for beats what the folder looks like.
        let has_settings =
            |key: &str| self.fields[key].as_object().is_some_and(|settings| settings.values().any(is_set));
        let has_file = |name: &str| place.path().join(name).is_file();
        let is_kustomization = FILE_NAMES.into_iter().any(has_file);
        if has_settings("directory") || !(is_kustomization || has_file("Chart.yaml")) {
            return Ok(self.plain_files(place));
        }
        if has_file("Chart.yaml") && (has_settings("helm") || !is_kustomization) {
            return self.chart(ChartSource::InGit(place), installation);
        }
        self.kustomization(place, installation)
    }

    /// Files in the source's folder may set all but where the source is.
    fn merge_source_files(&mut self, place: &Place) -> Result<(), String> {
        let application = text(&self.object["metadata"]["name"]);
        for name in [".argocd-source.yaml".into(), format!(".argocd-source-{application}.yaml")] {
            let Some(file) = place.tree.place(&place.join(&name)) else { continue };
            let content = std::fs::read(file.path()).ok();
            let mut patch =
                content.and_then(|bytes| yaml::values(&bytes)).ok_or(format!("its {name} is not valid YAML"))?;
            if let Some(fields) = patch.as_object_mut() {
                fields.retain(|key, _| !["repoURL", "path", "chart", "targetRevision"].contains(&key.as_str()));
            }
            json_patch::merge(&mut self.fields, &patch);
        }
        Ok(())
    }

    fn plain_files(&self, place: Place) -> Target {
        let settings = &self.fields["directory"];
        let layout = Layout::Files {
            recurses: settings["recurse"] == true,
            include: text(&settings["include"]),
            exclude: text(&settings["exclude"]),
        };
        Target::Folder(FolderTarget { place, layout, edits: Edits::default(), variables: None })
    }

    fn kustomization(&self, place: Place, installation: &mut Installation) -> Result<Target, String> {
        let settings = &self.fields["kustomize"];
        let mut changes = Value::Object(settings.as_object().cloned().unwrap_or_default());
        let mut images = Vec::new();
        for written in items(&settings["images"]) {
            let written = self.with_variables(&text(written), installation);
            images.push(image_entry(&written).ok_or(format!("its kustomize.images has {written}, which is no image"))?);
        }
        changes["images"] = images.into();
        if settings["ignoreMissingComponents"] == true {
            changes["components"] = place.those_that_exist(&settings["components"]);
        }
        let edits = Edits::of(&changes, ImageRule::Replace);
        Ok(Target::Folder(FolderTarget { place, layout: Layout::Kustomized, edits, variables: None }))
    }

    fn chart(&self, chart: ChartSource, installation: &mut Installation) -> Result<Target, String> {
        let helm = &self.fields["helm"];
        let name = &self.object["metadata"]["name"];
        let mut target = ChartTarget::new(chart, name, Life::TemplateOnly);
        target.release =
            first_given([&helm["releaseName"], name]).map(|name| format!("{name:.53}").trim_end_matches('-').into());
        target.names.extend(target.release.clone());
        target.set_namespace([&helm["namespace"], &self.object["spec"]["destination"]["namespace"]]);

        let files = ValueFiles(self);
        target.values = files.all(installation);
        target.add_values(if helm["valuesObject"].is_null() { &helm["values"] } else { &helm["valuesObject"] });
        for parameter in items(&helm["parameters"]) {
            let flag = if parameter["forceString"] == true { "--set-string" } else { "--set" };
            target.set(flag, &text(&parameter["name"]), &self.with_variables(&text(&parameter["value"]), installation));
        }
        for parameter in items(&helm["fileParameters"]) {
            let file = files.for_a_parameter(&text(&parameter["path"]), installation);
            if let Some(file) = installation.or_unread(file) {
                target.set("--set-file", &text(&parameter["name"]), &file.path().to_string_lossy());
            }
        }

        if let Some(version) = helm["kubeVersion"].as_str().filter(|version| !version.is_empty()) {
            target.arguments.push(format!("--kube-version={version}"));
        }
        for api in items(&helm["apiVersions"]) {
            target.arguments.push(format!("--api-versions={}", text(api)));
        }
        if helm["skipSchemaValidation"] == true {
            target.arguments.push(schema::SKIP_FLAG.into());
        }
        Ok(Target::Chart(target))
    }

    /// Puts in the variables of Argo CD's build environment. Any other becomes empty there.
    pub fn with_variables(&self, written: &str, installation: &mut Installation) -> String {
        let Some(pattern) = VARIABLE.as_ref() else { return written.into() };
        let replace = |found: &Captures| {
            let Some(name) = found.get(1).or(found.get(2)) else { return "$".into() };
            let value =
                self.variable(name.as_str()).ok_or(format!("it uses ${}, which is not known here", name.as_str()));
            installation.or_unread(value).unwrap_or(found[0].into())
        };
        pattern.replace_all(written, replace).into()
    }

    fn variable(&self, name: &str) -> Option<String> {
        let revision = || match &self.place {
            Some(place) => self.context.checkouts.commit_of(&place.tree),
            None => Some(text(&self.fields["targetRevision"])).filter(|written| version::parse(written).is_some()),
        };
        Some(match name {
            "ARGOCD_APP_NAME" => text(&self.object["metadata"]["name"]),
            "ARGOCD_APP_NAMESPACE" => text(&self.object["spec"]["destination"]["namespace"]),
            "ARGOCD_APP_PROJECT_NAME" => text(&self.object["spec"]["project"]),
            "ARGOCD_APP_SOURCE_REPO_URL" => text(&self.fields["repoURL"]),
            "ARGOCD_APP_SOURCE_PATH" => text(&self.fields["path"]),
            "ARGOCD_APP_SOURCE_TARGET_REVISION" => text(&self.fields["targetRevision"]),
            "ARGOCD_APP_REVISION" => revision()?,
            "ARGOCD_APP_REVISION_SHORT" => format!("{:.7}", revision()?),
            "ARGOCD_APP_REVISION_SHORT_8" => format!("{:.8}", revision()?),
            "KUBE_VERSION" | "KUBE_API_VERSIONS" => return None,
            _ => String::new(),
        })
    }
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(list) => !list.is_empty(),
        Value::Object(fields) => fields.values().any(is_set),
        _ => true,
    }
}

/// `None` for a source in Git.
fn remote_chart(url: &str, chart: &str, revision: &str) -> Option<Remote> {
    // With that scheme, the URL is the whole name of the artifact, and `chart` plays no part.
    let name = match url.trim_end_matches('/') {
        url if url.starts_with("oci://") => url.into(),
        _ if chart.is_empty() => return None,
        url if url.contains("://") => return Some(Remote::in_repository(url, chart, revision)),
        url => format!("oci://{url}/{chart}"),
    };
    Some(match version::Range::parse(revision) {
        Some(_) => Remote::at(&name, revision).asked_by(Asker::ArgoCd),
        None if revision.starts_with("sha256:") => Remote::at(&format!("{name}@{revision}"), ""),
        None => Remote::at(&format!("{name}:{revision}"), ""),
    })
}

/// `OLD=NEW:TAG` or `NAME:TAG`, as a kustomization has it.
fn image_entry(written: &str) -> Option<Value> {
    let (old, new) = written.split_once('=').map_or((None, written), |(old, new)| (Some(old), new));
    let Written { repository, tag, digest } = Written::parse(new).ok()?;
    let mut entry = Map::new();
    entry.insert("name".into(), old.unwrap_or(repository).into());
    entry.insert("newName".into(), repository.into());
    entry.extend(tag.map(|tag| ("newTag".into(), tag.as_str().into())));
    entry.extend(digest.map(|digest| ("digest".into(), digest.as_str().into())));
    Some(entry.into())
}

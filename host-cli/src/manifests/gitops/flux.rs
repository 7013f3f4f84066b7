//! Flux's `Kustomization` and `HelmRelease`.

use super::objects::{Objects, data_of, label_of};
use super::target::{GitPath, Source, Target, Values};
use crate::manifests::charts::Remote;
use crate::manifests::yaml::{items, text};
use serde_json::Value;
use std::collections::BTreeMap;

const BOOTSTRAP: &str = "flux-system";

pub fn kustomization(object: &Value, objects: &Objects) -> Result<Target, String> {
    let spec = &object["spec"];
    let mut target =
        Target::of(Source::Folder(git_path(&spec["path"], &spec["sourceRef"], object, objects)?, usize::MAX));
    target.override_with(spec);
    if let Some(settings) = spec.get("postBuild") {
        let stored = items(&settings["substituteFrom"])
            .iter()
            .filter_map(|own| data_of(objects.find(&text(&own["kind"]), own, object)?));
        let given =
            settings["substitute"].as_object().into_iter().flatten().map(|(name, value)| (name.clone(), text(value)));
        target.variables = Some(stored.flatten().chain(given).collect());
    }
    Ok(target)
}

fn git_path(path: &Value, source: &Value, user: &Value, objects: &Objects) -> Result<GitPath, String> {
    let (source, folder) =
        if source["kind"] == "ExternalArtifact" { generated(source, objects)? } else { (source, String::new()) };
    let found = objects.find(&text(&source["kind"]), source, user);
    let url = found.and_then(|own| own["spec"]["url"].as_str()).map(String::from);
    Ok(GitPath { path: folder + text(path).trim_start_matches("./"), url, is_bootstrap: source["name"] == BOOTSTRAP })
}

/// The source that an `ArtifactGenerator` makes an artifact from, and the folder of it that is the artifact's top.
fn generated<'a>(reference: &Value, objects: &'a Objects) -> Result<(&'a Value, String), String> {
    let name = &reference["name"];
    let (spec, artifact) = objects
        .of_kind("ArtifactGenerator")
        .map(|own| &own["spec"])
        .find_map(|spec| Some((spec, items(&spec["artifacts"]).iter().find(|own| own["name"] == *name)?)))
        .ok_or(format!("nothing among the manifests makes its ExternalArtifact {}", text(name)))?;
    // `@ALIAS/apps/base/**` to `@artifact/base/` gives ALIAS and `apps/`.
    let top = |copy: &Value| {
        let (from, to) = (copy["from"].as_str()?.strip_suffix("**")?, copy["to"].as_str()?.strip_prefix("@artifact")?);
        let top = format!("{}/", from.strip_prefix('@')?.strip_suffix(to)?);
        top.split_once('/').map(|(alias, folder)| (alias.to_owned(), folder.to_owned()))
    };
    let mut tops = Vec::from_iter(items(&artifact["copy"]).iter().map(top));
    tops.dedup();
    let source = |alias: &String| items(&spec["sources"]).iter().find(|own| own["alias"] == *alias);
    match &tops[..] {
        [Some((alias, folder))] if let Some(source) = source(alias) => Ok((source, folder.clone())),
        _ => Err(format!("its ExternalArtifact {} is put together from more than one folder", text(name))),
    }
}

pub fn release(object: &Value, objects: &Objects) -> Result<Target, String> {
    let (spec, reference) = (&object["spec"], &object["spec"]["chartRef"]);
    let mut target = match reference["kind"].as_str() {
        None => chart(&spec["chart"]["spec"], object, objects)?,
        Some("OCIRepository") => {
            let origin = source(reference, object, objects)?;
            Target { inputs: vec![label_of(origin)], ..Target::of(Source::Remote(artifact(&origin["spec"]))) }
        }
        Some(_) => source(reference, object, objects).and_then(|own| chart(&own["spec"], own, objects))?,
    };
    target.name_it(
        [&spec["releaseName"], &object["metadata"]["name"]],
        [&spec["targetNamespace"], &object["metadata"]["namespace"]],
    );
    for reference in items(&spec["valuesFrom"]) {
        let (kind, key) = (text(&reference["kind"]), reference["valuesKey"].as_str().unwrap_or("values.yaml"));
        let found = objects.find(&kind, reference, object);
        target.inputs.extend(found.map(label_of));
        let lack = format!("the values in the {kind} {} cannot be read", text(&reference["name"]));
        match (found.and_then(|own| data_of(own)?.remove(key)), reference["targetPath"].as_str()) {
            (Some(value), Some(path)) => target.set("--set", path, &value),
            (Some(values), None) => target.values.push(Values::Text(values)),
            (None, _) if reference["optional"] == true => {}
            // A Secret is seldom in a repository, and seldom names an image.
            (None, _) if kind == "Secret" => target.caveats.push(lack),
            (None, _) => return Err(lack),
        }
    }
    target.add_values(&spec["values"]);
    items(&spec["postRenderers"]).iter().for_each(|own| target.override_with(&own["kustomize"]));
    Ok(target)
}

fn source<'a>(reference: &Value, user: &Value, objects: &'a Objects) -> Result<&'a Value, String> {
    let kind = text(&reference["kind"]);
    objects
        .find(&kind, reference, user)
        .ok_or(format!("its {kind} {} is not among the manifests", text(&reference["name"])))
}

/// `spec` is that of a `HelmChart`, or of a release's template for one.
fn chart(spec: &Value, user: &Value, objects: &Objects) -> Result<Target, String> {
    let (reference, is_optional) = (&spec["sourceRef"], spec["ignoreMissingValuesFiles"] == true);
    let files = items(&spec["valuesFiles"]).iter();
    Ok(match reference["kind"].as_str().ok_or("it names no chart")? {
        "HelmRepository" => {
            let origin = source(reference, user, objects)?;
            let remote =
                Remote::in_repository(&text(&origin["spec"]["url"]), &text(&spec["chart"]), &text(&spec["version"]));
            Target {
                values: files.map(|own| Values::InChart(text(own), is_optional)).collect(),
                inputs: vec![label_of(origin)],
                ..Target::of(Source::Remote(remote))
            }
        }
        _ => {
            let at = |path| git_path(path, reference, user, objects);
            let values =
                files.map(|own| Ok(Values::InRepository(at(own)?, is_optional))).collect::<Result<_, String>>()?;
            Target { values, ..Target::of(Source::Folder(at(&spec["chart"])?, 1)) }
        }
    })
}

/// `spec` is that of an `OCIRepository`.
fn artifact(spec: &Value) -> Remote {
    let [digest, range, tag] = ["digest", "semver", "tag"].map(|key| text(&spec["ref"][key]));
    match text(&spec["url"]) {
        url if !digest.is_empty() => Remote::at(&format!("{url}@{digest}"), ""),
        url if !range.is_empty() => Remote::at(&url, &range),
        url => Remote::at(&format!("{url}:{}", if tag.is_empty() { "latest" } else { &tag }), ""),
    }
}

/// Puts each `${NAME}` and `${NAME:=DEFAULT}` in. One that is not known stays, so that no name is made up of what is left.
pub fn substitute(text: &str, variables: &BTreeMap<String, String>) -> String {
    let (mut pieces, mut result) = (text.split("${"), String::new());
    result.extend(pieces.next());
    for piece in pieces {
        // `$${NAME}` is how the text itself gets a `${NAME}`.
        let is_escaped = result.ends_with('$') && result.pop().is_some();
        let value = |(inside, rest)| {
            let (name, default) = str::split_once(inside, ":=")
                .or(inside.split_once(":-"))
                .map_or((inside, None), |(name, own)| (name, Some(own)));
            Some([variables.get(name).map(String::as_str).or(default)?, rest])
        };
        result.extend(piece.split_once('}').filter(|_| !is_escaped).and_then(value).unwrap_or(["${", piece]));
    }
    result
}

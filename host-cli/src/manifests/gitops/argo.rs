//! Argo CD's `Application` and `ApplicationSet`.

use super::target::{GitPath, Source, Target, Values};
use crate::manifests::charts::Remote;
use crate::manifests::yaml::{items, text};
use glob::Pattern;
use ociseed_registry::name::Written;
use serde_json::{Value, json};
use std::collections::BTreeMap;

type Parameters = BTreeMap<String, String>;

pub fn application(object: &Value) -> Result<Vec<Target>, String> {
    let spec = &object["spec"];
    let sources =
        if spec["sources"].is_array() { items(&spec["sources"]) } else { std::slice::from_ref(&spec["source"]) };
    // One with only a `ref` lends its files to another.
    let installed =
        sources.iter().filter(|own| own["ref"].is_null() || !own["path"].is_null() || !own["chart"].is_null());
    installed.map(|own| target(own, sources, object)).collect()
}

fn target(source: &Value, sources: &[Value], object: &Value) -> Result<Target, String> {
    let [url, chart, version, path] = ["repoURL", "chart", "targetRevision", "path"].map(|key| text(&source[key]));
    let in_git = |url: &str, path: &str| GitPath { path: path.into(), url: Some(url.into()), is_bootstrap: false };
    let mut target = Target::of(match () {
        () if url.is_empty() => return Err("it names no repository".into()),
        () if !source["plugin"].is_null() => return Err("a plugin of Argo CD renders it".into()),
        () if [&chart, &path].iter().any(|own| own.contains("{{")) => {
            return Err("its source has a parameter that is not known here".into());
        }
        () if chart.is_empty() && url.starts_with("oci://") => Source::Remote(Remote::at(&url, &version)),
        () if chart.is_empty() => {
            Source::Folder(in_git(&url, &path), if source["directory"]["recurse"] == true { usize::MAX } else { 1 })
        }
        () if url.contains("://") => Source::Remote(Remote::in_repository(&url, &chart, &version)),
        () => Source::Remote(Remote::in_repository(&format!("oci://{url}"), &chart, &version)),
    });

    let (helm, is_optional) = (&source["helm"], source["helm"]["ignoreMissingValueFiles"] == true);
    target.name_it(
        [&helm["releaseName"], &object["metadata"]["name"]],
        [&helm["namespace"], &object["spec"]["destination"]["namespace"]],
    );
    for file in items(&helm["valueFiles"]).iter().map(text) {
        target.values.push(match file.strip_prefix('$').and_then(|own| own.split_once('/')) {
            _ if file.contains("://") => return Err(format!("its values are at {file}")),
            Some((name, path)) => {
                let lender =
                    sources.iter().find(|own| own["ref"] == name).ok_or(format!("no source has the ref {name}"))?;
                Values::InRepository(in_git(&text(&lender["repoURL"]), path), is_optional)
            }
            None if !matches!(target.source, Source::Folder(..)) => Values::InChart(file, is_optional),
            None if file.starts_with('/') => Values::InRepository(in_git(&url, &file), is_optional),
            None => Values::InRepository(in_git(&url, &format!("{path}/{file}")), is_optional),
        });
    }
    target.add_values(helm.get("valuesObject").unwrap_or(&helm["values"]));
    for parameter in items(&helm["parameters"]) {
        let flag = if parameter["forceString"] == true { "--set-string" } else { "--set" };
        target.set(flag, &text(&parameter["name"]), &text(&parameter["value"]));
    }
    target
        .caveats
        .extend((!items(&helm["fileParameters"]).is_empty()).then(|| "its fileParameters are left out".into()));
    target.arguments.extend(helm.get("kubeVersion").map(|own| format!("--kube-version={}", text(own))));
    target.arguments.extend(items(&helm["apiVersions"]).iter().map(|own| format!("--api-versions={}", text(own))));

    let kustomize = &source["kustomize"];
    let images = Value::from_iter(items(&kustomize["images"]).iter().filter_map(|own| replacement(own.as_str()?)));
    target.override_with(
        &json!({"images": images, "patches": kustomize["patches"], "components": kustomize["components"]}),
    );
    Ok(target)
}

/// `OLD=NEW:TAG` or `NAME:TAG`, as a kustomization has it.
fn replacement(written: &str) -> Option<Value> {
    let (old, new) = written.split_once('=').map_or((None, written), |(old, new)| (Some(old), new));
    let Written { repository, tag, digest } = Written::parse(new).ok()?;
    let fields = [
        ("name", old.or(Some(repository))),
        ("newName", Some(repository)),
        ("newTag", tag.as_ref().map(|own| own.as_str())),
        ("digest", digest.as_ref().map(|own| own.as_str())),
    ];
    Some(fields.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
}

/// `folders` gives the repository's folders that match a glob.
pub fn application_set(object: &Value, folders: &dyn Fn(&Pattern) -> Vec<String>) -> Result<Vec<Target>, String> {
    let (template, mut targets) = (&object["spec"]["template"], Vec::new());
    let sources = ["source", "sources"].map(|key| template["spec"][key].to_string());
    // Whichever clusters it is for, each gets the same.
    if !sources.iter().any(|own| own.contains("{{")) {
        return application(
            &json!({"metadata": object["metadata"], "spec": {"source": template["spec"]["source"], "sources": template["spec"]["sources"]}}),
        );
    }
    for generator in items(&object["spec"]["generators"]) {
        for parameters in generated(generator, folders)? {
            let filled = filled_in(template, &parameters);
            if ["source", "sources"].iter().any(|key| filled["spec"][key].to_string().contains("{{")) {
                return Err("its template has more than plain parameters".into());
            }
            targets.extend(application(&filled)?);
        }
    }
    if targets.is_empty() { Err("its generators give nothing here".into()) } else { Ok(targets) }
}

fn generated(generator: &Value, folders: &dyn Fn(&Pattern) -> Vec<String>) -> Result<Vec<Parameters>, String> {
    if let Some(elements) = generator["list"]["elements"].as_array() {
        let of_element = |own: &Value| {
            own.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value))).collect()
        };
        return Ok(elements.iter().map(of_element).collect());
    }
    let directories = generator["git"]["directories"]
        .as_array()
        .ok_or("only generators of lists and of Git directories are followed")?;
    let matching = |excludes: bool| {
        let own = directories.iter().filter(move |own| (own["exclude"] == true) == excludes);
        Vec::from_iter(own.filter_map(|own| Pattern::new(own["path"].as_str()?).ok()).flat_map(|own| folders(&own)))
    };
    let of_folder = |path: String| {
        let name = path.rsplit('/').next().unwrap_or_default().to_owned();
        let segments = path.split('/').enumerate().map(|(number, own)| (format!("path[{number}]"), own.to_owned()));
        let named =
            [("path", &path), ("path.path", &path), ("path.basename", &name), ("path.basenameNormalized", &name)];
        named.into_iter().map(|(key, value)| (key.into(), value.clone())).chain(segments).collect()
    };
    let excluded = matching(true);
    Ok(matching(false).into_iter().filter(|own| !excluded.contains(own)).map(of_folder).collect())
}

/// Puts in each `{{name}}` and `{{ .name }}`.
fn filled_in(value: &Value, parameters: &Parameters) -> Value {
    match value {
        Value::Array(all) => all.iter().map(|own| filled_in(own, parameters)).collect(),
        Value::Object(all) => all.iter().map(|(key, own)| (key.clone(), filled_in(own, parameters))).collect(),
        Value::String(template) => {
            let mut pieces = template.split("{{");
            let first = pieces.next();
            let known = |(name, rest)| Some([parameters.get(str::trim(name).trim_start_matches('.'))?.as_str(), rest]);
            String::from_iter(
                first
                    .into_iter()
                    .chain(pieces.flat_map(|piece| piece.split_once("}}").and_then(known).unwrap_or(["{{", piece]))),
            )
            .into()
        }
        other => other.clone(),
    }
}

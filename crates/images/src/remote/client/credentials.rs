//! Finds a registry's password where `docker login` or `podman login` left it.

use docker_credential::{CredentialRetrievalError as Failure, DockerCredential, get_credential_from_reader};
use ociseed_registry::name::DOCKER_HUB;
use serde_json::Value;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;
use tokio::sync::Mutex;

#[derive(Clone)]
pub enum Password {
    Plain { user: String, secret: String },
    IdentityToken(String),
}

type Found = Result<Option<Password>, String>;

/// It reads each file, and asks a credential helper about each host, once.
#[derive(Default)]
pub struct Credentials {
    files: OnceLock<Vec<(PathBuf, Vec<u8>, Value)>>,
    /// By the file's position and the key in it.
    found: Mutex<HashMap<(usize, String), Found>>,
}

/// In the order in which podman reads them, and then that of `helm registry login`.
fn files(variable: &dyn Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let path = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = |folder| path("HOME").map(|home| home.join(folder));
    let usual = if cfg!(target_os = "macos") { "Library/Preferences" } else { ".config" };
    let helm_folder =
        path("HELM_CONFIG_HOME").or(path("XDG_CONFIG_HOME").or(in_home(usual)).map(|folder| folder.join("helm")));
    [
        path("REGISTRY_AUTH_FILE"),
        path("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json")),
        Some(format!("/run/containers/{}/auth.json", rustix::process::getuid().as_raw()).into())
            .filter(|_| path("XDG_RUNTIME_DIR").is_none()),
        path("XDG_CONFIG_HOME").or(in_home(".config")).map(|folder| folder.join("containers/auth.json")),
        path("DOCKER_CONFIG").or(in_home(".docker")).map(|folder| folder.join("config.json")),
        path("HELM_REGISTRY_CONFIG").or(helm_folder.map(|folder| folder.join("registry/config.json"))),
    ]
    .into_iter()
    .flatten()
    .collect()
}

impl Credentials {
    pub async fn find(&self, host: &str, repository: &str) -> Found {
        let read = |path: PathBuf| {
            let content = encoding_rs::UTF_8.decode(&std::fs::read(&path).ok()?).0.into_owned().into_bytes();
            let json = serde_json::from_slice(&content).unwrap_or_default();
            Some((path, content, json))
        };
        let files =
            self.files.get_or_init(|| files(&|name| std::env::var_os(name)).into_iter().filter_map(read).collect());
        let mut found = self.found.lock().await;
        for (position, (path, content, json)) in files.iter().enumerate() {
            for key in keys(host, repository, json) {
                let place = (position, key.clone());
                if !found.contains_key(&place) {
                    let content = content.clone();
                    let own = tokio::task::spawn_blocking(move || look_up(&content, &key)).await;
                    let own = own.unwrap_or_else(|cause| Err(cause.to_string()));
                    let told = |cause| format!("cannot get the password for {host} from {}: {cause}", path.display());
                    found.insert(place.clone(), own.map_err(told));
                }
                if let Some(own) = found.get(&place).filter(|own| !matches!(own, Ok(None))) {
                    return own.clone();
                }
            }
        }
        Ok(None)
    }
}

/// Blocks while a credential helper runs. As Docker does, it asks the store before the file's own entries, which may be stale.
fn look_up(content: &[u8], key: &str) -> Found {
    let Ok(Value::Object(mut file)) = serde_json::from_slice(content) else { return ask(content, key) };
    for entry in file.get_mut("auths").and_then(Value::as_object_mut).into_iter().flat_map(|own| own.values_mut()) {
        entry.as_object_mut().into_iter().for_each(|own| own.retain(|_, value| value != ""));
    }
    let without = |name: &str| {
        Value::from_iter(file.clone().into_iter().filter(|(own, value)| own != name && value != "")).to_string()
    };
    let stored = ask(without("auths").as_bytes(), key);
    if matches!(stored, Ok(Some(_))) || file.get("credHelpers").is_some_and(|own| own.get(key).is_some()) {
        return stored;
    }
    ask(without("credsStore").as_bytes(), key).and_then(|own| own.map_or(stored, |own| Ok(Some(own))))
}

fn ask(content: &[u8], key: &str) -> Found {
    match get_credential_from_reader(content, key) {
        Ok(DockerCredential::UsernamePassword(user, secret)) => Ok(Some(Password::Plain { user, secret })),
        Ok(DockerCredential::IdentityToken(token)) => Ok(Some(Password::IdentityToken(token))),
        Err(Failure::NoCredentialConfigured) => Ok(None),
        // How a helper says that it has nothing for this host.
        Err(Failure::HelperFailure { stdout, .. }) if stdout.contains("not found") => Ok(None),
        Err(cause) => Err(cause.to_string()),
    }
}

/// What the file may call this registry: podman's longest matching `host/namespace` first.
fn keys(host: &str, path: &str, file: &Value) -> Vec<String> {
    let full = format!("{host}/{path}/");
    let namespaces = full.rmatch_indices('/').map(|(end, _)| &full[..end]);
    let mut keys: Vec<String> =
        namespaces.filter(|key| *key != host && file["auths"].get(key).is_some()).map(String::from).collect();
    keys.extend((host == DOCKER_HUB).then(|| "https://index.docker.io/v1/".into()));
    keys.push(host.into());
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_entry_comes_first() {
        let file = &serde_json::json!({"auths": {"a.io": {}, "a.io/team": {}, "a.io/team/app": {}, "a.io/tea": {}}});
        assert_eq!(keys("a.io", "team/app", file), ["a.io/team/app", "a.io/team", "a.io"]);
        assert_eq!(keys("docker.io", "library/nginx", &Value::Null), ["https://index.docker.io/v1/", "docker.io"]);
    }
}

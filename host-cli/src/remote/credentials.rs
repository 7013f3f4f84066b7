//! Finds a registry's password where `docker login` or `podman login` left it.

use anyhow::{Result, bail};
use docker_credential::{CredentialRetrievalError as Failure, DockerCredential, get_credential_from_reader};
use oci_client::secrets::RegistryAuth;
use ociseed_registry::name::{DOCKER_HUB, Repository};
use std::ffi::OsString;
use std::path::PathBuf;

/// The user name with which Azure's registries take an identity token as a password.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

/// In the order in which podman reads them.
fn files(variable: &dyn Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    let path = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let in_home = |folder| path("HOME").map(|home| home.join(folder));
    [
        path("REGISTRY_AUTH_FILE"),
        path("XDG_RUNTIME_DIR").map(|folder| folder.join("containers/auth.json")),
        Some(format!("/run/containers/{}/auth.json", rustix::process::getuid().as_raw()).into())
            .filter(|_| path("XDG_RUNTIME_DIR").is_none()),
        path("XDG_CONFIG_HOME").or(in_home(".config")).map(|folder| folder.join("containers/auth.json")),
        path("DOCKER_CONFIG").or(in_home(".docker")).map(|folder| folder.join("config.json")),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Blocks while a credential helper runs.
pub fn find(repository: &Repository) -> Result<RegistryAuth> {
    let host = repository.host().unwrap_or(DOCKER_HUB);
    for file in files(&|name| std::env::var_os(name)) {
        let Ok(content) = std::fs::read(&file) else { continue };
        for key in keys(host, repository.path(), &content) {
            match get_credential_from_reader(&content[..], &key) {
                Ok(DockerCredential::UsernamePassword(user, password)) => {
                    return Ok(RegistryAuth::Basic(user, password));
                }
                Ok(DockerCredential::IdentityToken(token)) => return Ok(RegistryAuth::Basic(TOKEN_USER.into(), token)),
                Err(Failure::NoCredentialConfigured) => {}
                // How a helper says that it has nothing for this host.
                Err(Failure::HelperFailure { stdout, .. }) if stdout.contains("not found") => {}
                Err(cause) => bail!("cannot get the password for {host} from {}: {cause}", file.display()),
            }
        }
    }
    Ok(RegistryAuth::Anonymous)
}

/// What the file may call this registry: podman's longest matching `host/namespace` first.
fn keys(host: &str, path: &str, content: &[u8]) -> Vec<String> {
    let file: serde_json::Value = serde_json::from_slice(content).unwrap_or_default();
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
        let file = br#"{"auths": {"a.io": {}, "a.io/team": {}, "a.io/team/app": {}, "a.io/tea": {}}}"#;
        assert_eq!(keys("a.io", "team/app", file), ["a.io/team/app", "a.io/team", "a.io"]);
        assert_eq!(keys("docker.io", "library/nginx", b"{}"), ["https://index.docker.io/v1/", "docker.io"]);
    }
}

//! Which of a user's credentials kubectl would show. kube ranks them otherwise, so it gets only those. No I/O.

use super::merged::Fields;
use anyhow::{Context, Result, ensure};
use http::HeaderValue;
use kube::config::AuthInfo;
use serde_json::Value;
use std::io;

/// For a server without TLS, which must not be sent a secret.
pub fn without_credentials(mut user: Fields) -> Result<AuthInfo> {
    user.retain(|key, _| key == "as" || key.starts_with("as-"));
    Ok(serde_json::from_value(user.into())?)
}

pub fn with_credentials(mut user: Fields, read: impl Fn(&str) -> io::Result<String>) -> Result<AuthInfo> {
    if let Some(Value::String(path)) = user.remove("tokenFile") {
        // The file wins, and an inline token is only its fallback.
        match read(&path) {
            Ok(text) if text.trim().is_empty() => {}
            // kube reads the file again when its token rotates, but would send a line end along.
            Ok(text) if text == text.trim() => {
                user.remove("token");
                user.insert("tokenFile".into(), path.into());
            }
            Ok(text) => {
                user.insert("token".into(), text.trim().into());
            }
            Err(_) if user.contains_key("token") => {}
            Err(cause) => return Err(cause).context(format!("cannot read its tokenFile {path}")),
        }
    }
    let token = user.get("token").and_then(Value::as_str).unwrap_or_default();
    ensure!(HeaderValue::from_str(token).is_ok(), "its token holds a line break or another control character");

    let has = |keys: &[&str]| keys.iter().any(|key| user.contains_key(*key));
    let has_token = has(&["token", "tokenFile"]);
    let has_password = has(&["username"]);
    let has_certificate = has(&["client-certificate", "client-certificate-data"]);
    ensure!(!(has_token && has_password), "its user has both a token and a username; take one out");
    user.retain(|key, _| match key.as_str() {
        "exec" => !has_token && !has_password && !has_certificate,
        "auth-provider" => !has_token && !has_password,
        "client-key" | "client-key-data" => has_certificate,
        "extensions" => false,
        _ => true,
    });
    if has_password {
        user.entry("password").or_insert("".into());
    }
    Ok(serde_json::from_value(user.into())?)
}

//! Sorts what can go wrong with a registry into what is worth another try and what needs the user.

use crate::problem::Problem;
use oci_client::errors::{OciDistributionError as Error, OciErrorCode};

#[derive(Debug)]
pub enum Failure {
    NotFound,
    /// The registry understood, and said no.
    Refused(String),
    Unauthorized(String),
    Passing(String),
    Lasting(anyhow::Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let has_code = |codes: &[OciErrorCode]| match &error {
            Error::RegistryError { envelope, .. } => envelope.errors.iter().any(|error| codes.contains(&error.code)),
            _ => false,
        };
        let status = match &error {
            _ if has_code(&[
                OciErrorCode::ManifestUnknown,
                OciErrorCode::BlobUnknown,
                OciErrorCode::NameUnknown,
                OciErrorCode::NotFound,
            ]) =>
            {
                Some(404)
            }
            _ if has_code(&[OciErrorCode::Denied, OciErrorCode::Unauthorized]) => Some(403),
            _ if has_code(&[OciErrorCode::Toomanyrequests]) => Some(429),
            Error::RegistryError { .. } => Some(400),
            Error::UnauthorizedError { .. } | Error::AuthenticationFailure(_) => Some(401),
            Error::ImageManifestNotFoundError(_) => Some(404),
            Error::ServerError { code, .. } => Some(*code),
            Error::RequestError(cause) => cause.status().map(|status| status.as_u16()),
            _ => None,
        };
        let is_transport = matches!(error, Error::RequestError(_) | Error::IoError(_));
        let text = match error {
            // Upload URLs hold a page of state.
            Error::ServerError { code, message, .. } => format!("the registry answered {code}: {}", message.trim()),
            Error::RequestError(cause) => format!("{:#}", anyhow::Error::new(cause.without_url())),
            other => format!("{:#}", anyhow::Error::new(other)),
        };
        let text: String = text.chars().take(500).collect();
        match status {
            Some(404) => Self::NotFound,
            Some(401 | 403) => Self::Unauthorized(text),
            Some(408 | 429 | 500..) => Self::Passing(text),
            Some(_) => Self::Refused(text),
            None if text.contains("not valid for name") => {
                Self::Lasting(Problem::new(text).hint("call the registry by a name that its certificate holds").into())
            }
            None if text.contains("certificate") => Self::Lasting(
                Problem::new(text).hint("give the registry's certificate authority with --ca-file FILE").into(),
            ),
            None if text.contains("corrupt message") => {
                Self::Lasting(Problem::new(text).hint("if the registry does not speak TLS, pass --plain-http").into())
            }
            None if is_transport => Self::Passing(text),
            None => Self::Lasting(anyhow::anyhow!(text)),
        }
    }
}

impl Failure {
    pub fn explained(self, host: &str) -> anyhow::Error {
        match self {
            Self::NotFound => anyhow::anyhow!("{host} answered 404; check the name, and that it is a registry"),
            Self::Refused(text) => anyhow::anyhow!("{host} refused: {text}"),
            Self::Unauthorized(text) => Problem::new(format!("{host} denied access: {text}"))
                .hint(format!("check the name, and log in with `docker login {host}` or `podman login {host}`"))
                .into(),
            Self::Passing(text) => Problem::new(format!("cannot reach {host}: {text}"))
                .hint("check the address and HTTPS_PROXY; across an air gap, pack the images on the connected side")
                .into(),
            Self::Lasting(cause) => cause,
        }
    }
}

//! Why a request to the API server failed.

use crate::k8s::Refusal;
use ociseed_net::tls::self_signed;
use std::fmt;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Authorization, admission or validation said no.
    Refused(Refusal),
    NotFound,
    Conflict,
    TooLarge,
    /// etcd then refuses every write, and stays so until somebody disarms its alarm.
    EtcdFull,
    /// The server is busy or broken, or the connection failed. The request may or may not have had its effect.
    Unavailable,
    /// A certificate that kubectl takes, and rustls takes only with our own verifier.
    SelfSigned,
    Certificate,
    /// Trying again would not help: expired credentials, a credential plugin, an answer that is not the API's.
    Unusable,
}

#[derive(Clone, Debug)]
pub struct ApiError {
    pub cause: Cause,
    /// The HTTP status, if there was an answer.
    pub code: Option<u16>,
    pub retry_after: Option<Duration>,
    message: String,
}

impl ApiError {
    pub fn new(cause: Cause, message: impl fmt::Display) -> Self {
        Self { cause, code: None, retry_after: None, message: message.to_string() }
    }

    pub fn answered(code: u16, message: String) -> Self {
        let cause = match code {
            _ if message.contains("database space exceeded") => Cause::EtcdFull,
            // An apply with a field that this version of Kubernetes does not have.
            _ if message.contains("field not declared in schema") => Cause::Refused(Refusal::Other),
            400 | 403 | 422 => Cause::Refused(Refusal::of(&message)),
            404 => Cause::NotFound,
            409 => Cause::Conflict,
            413 => Cause::TooLarge,
            408 | 410 | 429 | 500.. => Cause::Unavailable,
            _ => Cause::Unusable,
        };
        Self { code: Some(code), ..Self::new(cause, message) }
    }

    pub fn from_response(response: &http::response::Parts, body: &[u8]) -> Self {
        let json: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        // A proxy answers with a web page.
        let message =
            json["message"].as_str().map_or_else(|| format!("the server answered {}", response.status), String::from);
        let seconds =
            response.headers.get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Self { retry_after: seconds.map(Duration::from_secs), ..Self::answered(response.status.as_u16(), message) }
    }

    /// The API server works, but a webhook that it must ask does not answer.
    pub fn is_of_a_webhook(&self) -> bool {
        self.message.contains("failed calling webhook")
    }

    pub fn unanswered() -> Self {
        Self::new(Cause::Unavailable, "no answer in time")
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let mut innermost: &dyn std::error::Error = &error;
        while let Some(cause) = innermost.source() {
            innermost = cause;
        }
        let outer = error.to_string();
        let text = innermost.to_string();
        match error {
            kube::Error::Api(status) => Self::answered(status.code, status.message),
            kube::Error::UpgradeConnection(kube::client::UpgradeConnectionError::ProtocolSwitch(status)) => {
                Self::answered(status.as_u16(), format!("the server answered {status}"))
            }
            _ if self_signed::is_refusal(&text) => Self::new(Cause::SelfSigned, text),
            _ if text.contains("certificate") => Self::new(Cause::Certificate, text),
            _ if outer.contains("auth") => Self::new(Cause::Unusable, outer.trim_start_matches("ServiceError: ")),
            kube::Error::HyperError(_) | kube::Error::Service(_) | kube::Error::ReadEvents(_) => {
                Self::new(Cause::Unavailable, text)
            }
            _ => Self::new(Cause::Unusable, outer),
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for ApiError {}

/// For what a user may well lack the right to read, and we can do without.
pub fn unless_forbidden<T>(outcome: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match outcome {
        Err(error) if error.code == Some(403) => Ok(None),
        other => other.map(Some),
    }
}

//! Why a request to the API server failed.

use crate::problem::Problem;
use std::fmt;
use std::time::Duration;

#[derive(Clone, Debug)]
pub enum ApiError {
    Status {
        code: u16,
        message: String,
        retry_after: Option<Duration>,
    },
    /// The connection failed, and the request may or may not have arrived.
    Dropped(String),
    /// Trying again would not help: a certificate, a credential plugin, an answer that is not the API's.
    Unusable(String),
}

impl ApiError {
    pub fn from_response(response: &http::response::Parts, body: &[u8]) -> Self {
        let json: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        // A proxy answers with a web page.
        let message =
            json["message"].as_str().map_or_else(|| format!("the server answered {}", response.status), String::from);
        let seconds =
            response.headers.get(http::header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Self::Status { code: response.status.as_u16(), message, retry_after: seconds.map(Duration::from_secs) }
    }

    /// What the API server answered, if that is why `outcome` failed.
    pub fn behind<T>(outcome: &anyhow::Result<T>) -> Option<&Self> {
        outcome.as_ref().err()?.downcast_ref()
    }

    pub fn code(&self) -> Option<u16> {
        if let Self::Status { code, .. } = self { Some(*code) } else { None }
    }

    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Dropped(_) | Self::Status { code: 408 | 429 | 500.., .. }) && !self.is_etcd_full()
    }

    /// etcd then refuses every write, and stays so until somebody disarms its alarm.
    pub fn is_etcd_full(&self) -> bool {
        matches!(self, Self::Status { message, .. } if message.contains("database space exceeded"))
    }

    pub fn is_over_quota(&self) -> bool {
        self.is_refusal() && self.to_string().contains("exceeded quota")
    }

    /// Authorization, admission or validation said no.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code(), Some(400 | 403 | 422))
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let mut innermost: &dyn std::error::Error = &error;
        while let Some(cause) = innermost.source() {
            innermost = cause;
        }
        let (outer, text) = (error.to_string(), innermost.to_string());
        match error {
            kube::Error::Api(status) => Self::Status { code: status.code, message: status.message, retry_after: None },
            _ if text.contains("certificate") => Self::Unusable(text),
            _ if outer.contains("auth") => Self::Unusable(outer.trim_start_matches("ServiceError: ").into()),
            kube::Error::HyperError(_) | kube::Error::Service(_) | kube::Error::ReadEvents(_) => Self::Dropped(text),
            _ => Self::Unusable(outer),
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Status { message, .. } | Self::Dropped(message) | Self::Unusable(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for ApiError {}

/// Adds the way out to what any request can meet.
pub fn with_way_out(error: anyhow::Error) -> anyhow::Error {
    if !error.downcast_ref::<ApiError>().is_some_and(ApiError::is_etcd_full) {
        return error;
    }
    Problem::new(format!("{error:#}"))
        .hint("etcd is full, and refuses every write until you run `etcdctl compact`, `defrag` and `alarm disarm`")
        .hint("then run `ociseed down`, and seed with --via stream, which passes etcd by")
        .into()
}

/// For what a user may well lack the right to read, and we can do without.
pub fn unless_forbidden<T>(outcome: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match outcome {
        Err(error) if error.code() == Some(403) => Ok(None),
        other => other.map(Some),
    }
}

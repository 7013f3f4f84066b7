//! Why a request failed, sorted once into what is worth another try and what needs the user.

use http::StatusCode;
use ociseed_base::Problem;
use rustls::{AlertDescription, CertificateError};
use serde_json::Value;
use std::error::Error;
use std::time::Duration;

const LONGEST_QUOTE: usize = 500;

#[derive(Clone, Debug)]
pub enum Failure {
    Refused(Refusal),
    /// The connection failed, broke off or stalled.
    Broken(String),
    /// Another try would end the same way.
    Lasting(Problem),
}

/// An answer that is not a success.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: StatusCode,
    /// The registry's own. Real ones use more codes than the specification lists, so they stay text.
    pub code: String,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl Refusal {
    pub fn read(status: StatusCode, retry_after: Option<Duration>, body: &[u8]) -> Self {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let first = json["errors"].get(0).unwrap_or(&json);
        let text = |key: &str| first[key].as_str().filter(|text| !text.is_empty());
        // A proxy's page says no more than the status does.
        let plain = str::from_utf8(body).ok().filter(|text| json.is_null() && !text.trim_start().starts_with('<'));
        let message = ["message", "details", "error_description", "error"].into_iter().find_map(text).or(plain);
        let message =
            Vec::from_iter(message.into_iter().chain(text("detail")).flat_map(str::split_whitespace)).join(" ");
        let quote = |text: &str| text.chars().take(LONGEST_QUOTE).collect();
        Self { status, code: quote(text("code").unwrap_or_default()), message: quote(&message), retry_after }
    }

    /// Such as `429 TOOMANYREQUESTS: slow down`.
    pub fn quote(&self) -> String {
        let code = if self.code.is_empty() { self.status.canonical_reason().unwrap_or_default() } else { &self.code };
        let colon = if self.message.is_empty() { "" } else { ": " };
        format!("{} {code}{colon}{}", self.status.as_u16(), self.message)
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        // Upload URLs hold a page of state, and signed URLs a secret.
        let error = error.without_url();
        let hint = tls_cause(&error).map(|cause| match cause {
            rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            ) => "call the registry by a name that its certificate holds",
            rustls::Error::InvalidCertificate(
                CertificateError::ExpiredContext { .. } | CertificateError::NotValidYetContext { .. },
            ) => "check this machine's clock, and have the registry's certificate renewed if that is right",
            rustls::Error::InvalidCertificate(_) => "give the registry's certificate authority with --ca-file FILE",
            rustls::Error::InvalidMessage(_) => "if the registry does not speak TLS, pass --plain-http",
            rustls::Error::AlertReceived(
                AlertDescription::CertificateRequired
                | AlertDescription::BadCertificate
                | AlertDescription::UnknownCA
                | AlertDescription::HandshakeFailure,
            ) => "if the registry wants a client certificate, give one that it trusts with --cert-file and --key-file",
            _ => "check that the registry speaks TLS 1.2 or 1.3",
        });
        let text = format!("{:#}", anyhow::Error::new(error));
        match hint {
            Some(hint) => Self::Lasting(Problem::new(text).hint(hint)),
            None => Self::Broken(text),
        }
    }
}

fn tls_cause<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a rustls::Error> {
    // The `source` of an I/O error skips the error that it wraps.
    let wrapped = error.downcast_ref::<std::io::Error>().and_then(|own| own.get_ref()).map(|own| own as &dyn Error);
    error.downcast_ref().or_else(|| tls_cause(wrapped.or(error.source())?))
}

impl Failure {
    pub fn local(cause: impl Into<anyhow::Error>) -> Self {
        Self::Lasting(Problem::from(cause.into()))
    }

    pub fn status(&self) -> Option<u16> {
        if let Self::Refused(refusal) = self { Some(refusal.status.as_u16()) } else { None }
    }

    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Broken(_)) || matches!(self.status(), Some(408 | 429 | 500 | 502..=504 | 520..=530))
    }

    /// The registry understood, and said no. For something optional, registries say "absent" in all of these ways.
    pub fn is_no(&self) -> bool {
        self.status().is_some() && !self.is_passing()
    }

    pub fn explained(self, host: &str) -> Problem {
        let refusal = match self {
            Self::Refused(refusal) => refusal,
            Self::Lasting(problem) => return problem,
            Self::Broken(text) => {
                return Problem::new(format!("cannot reach {host}: {text}")).hint(
                    "check the address and HTTPS_PROXY; across an air gap, pack the images on the connected side",
                );
            }
        };
        let (quote, log_in) = (refusal.quote(), format!("log in with `docker login {host}` or `podman login {host}`"));
        match refusal.status.as_u16() {
            401 | 403 => {
                Problem::new(format!("{host} denied access: {quote}")).hint(format!("check the name, and {log_in}"))
            }
            429 => {
                let wait = refusal
                    .retry_after
                    .map_or("later".into(), |wait| format!("in {}", humantime::format_duration(wait)));
                Problem::new(format!("{host} limits requests: {quote}")).hint(format!(
                    "try again {wait}, {log_in} for a higher limit, or pull through a mirror with --from-mirror"
                ))
            }
            500.. => Problem::new(format!("{host} failed: {quote}")).hint("try again later, or see the registry's log"),
            _ => Problem::new(format!("{host} refused: {quote}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_quotes_whatever_the_registry_said() {
        for (body, quote) in [
            (r#"{"errors": [{"code": "ODD", "message": "no", "detail": {}}]}"#, "403 ODD: no"),
            (r#"{"errors": [{"status": 403, "message": "no", "detail": "never"}]}"#, "403 Forbidden: no never"),
            (r#"{"details": "wrong password"}"#, "403 Forbidden: wrong password"),
            (r#"{"errors": []}"#, "403 Forbidden"),
            ("blocked\r\nby policy\n", "403 Forbidden: blocked by policy"),
            ("<html>403</html>", "403 Forbidden"),
        ] {
            assert_eq!(Refusal::read(StatusCode::FORBIDDEN, None, body.as_bytes()).quote(), quote);
        }
    }
}

//! One of our registries, running on loopback.

use crate::http::{self, Response};
use crate::process::{Run, Running};
use crate::tools::{injector, ociseed};
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

pub struct Server {
    pub process: Running,
    pub address: String,
}

impl Server {
    /// `command` is an injector that has been told where to listen.
    pub fn of(command: &mut Command) -> Self {
        let mut process = command.start();
        Self { address: process.after("serving on "), process }
    }

    pub fn injector(payload: &Path, data: &Path) -> Self {
        Self::of(serve_arguments(&mut injector(), payload, data))
    }

    /// `ociseed serve`, with sources and flags.
    pub fn cli(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut process = ociseed().words("serve --listen 127.0.0.1:0").args(arguments).start();
        let said = process.after("Serving ");
        Self { address: said.split([' ', ';']).find(|word| word.starts_with("127.")).unwrap().into(), process }
    }

    pub fn request(&self, method: &str, path: &str, headers: &[&str]) -> Response {
        http::exchange(&self.address, http::request_text(method, path, headers).as_bytes())
    }

    pub fn get(&self, path: &str) -> Response {
        self.request("GET", path, &[])
    }

    /// The digest that `REPOSITORY/manifests/REFERENCE` leads to.
    pub fn digest(&self, repository: &str, reference: &str) -> Option<String> {
        self.get(&format!("/v2/{repository}/manifests/{reference}")).header("docker-content-digest").map(String::from)
    }
}

pub fn serve_arguments<'a>(injector: &'a mut Command, payload: &Path, data: &Path) -> &'a mut Command {
    injector.words("serve --listen 127.0.0.1:0 --chunks").arg(payload).arg("--data").arg(data)
}

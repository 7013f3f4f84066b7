//! Builds the injector for each musl target that is installed, so that the CLI can embed it.

#[path = "src/injectors/elf.rs"]
mod elf;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGETS: [(&str, &str); 2] = [("amd64", "x86_64-unknown-linux-musl"), ("arm64", "aarch64-unknown-linux-musl")];

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let package = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let workspace = package.ancestors().nth(2).ok_or("the package is not in the workspace")?;
    for input in ["injector", "registry/src", "registry/Cargo.toml", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    let rustlib = PathBuf::from(rustc(&["--print", "sysroot"])?).join("lib/rustlib");

    for (arch, target) in TARGETS {
        let injector = if is_installed(&rustlib.join(target)) {
            let injector = build(workspace, &build_folder(&out), target)?;
            elf::check_injector(&injector, arch).map_err(|cause| format!("the {arch} injector {cause}"))?;
            injector
        } else {
            println!("cargo::rerun-if-changed={}", rustlib.display());
            println!(
                "cargo::warning=this build has no {arch} injector: run `rustup target add {target}` or `make build`"
            );
            Vec::new()
        };
        fs::write(out.join(format!("injector-{arch}")), injector)?;
    }
    Ok(())
}

fn rustc(arguments: &[&str]) -> Result<String> {
    let output = Command::new(env::var("RUSTC")?).args(arguments).output()?;
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

fn is_installed(target_folder: &Path) -> bool {
    let mut libraries = fs::read_dir(target_folder.join("lib")).into_iter().flatten().flatten();
    libraries.any(|library| library.file_name().to_string_lossy().starts_with("libpanic_abort-"))
}

/// Apart from the outer build, whose lock is held, but shared by its profiles, so that the injectors are built once.
fn build_folder(out: &Path) -> PathBuf {
    let target_folder = out.ancestors().take(6).find(|folder| folder.join("CACHEDIR.TAG").exists());
    target_folder.unwrap_or(out).join("injectors")
}

fn build(workspace: &Path, folder: &Path, target: &str) -> Result<Vec<u8>> {
    let home = || env::home_dir().unwrap_or_default().join(".cargo");
    let cargo_home = env::var_os("CARGO_HOME").map_or_else(home, PathBuf::from);
    let flags = [
        // rust-lld links for either architecture, from any host.
        "-Clinker=rust-lld".into(),
        "-Crelocation-model=static".into(),
        "-Clink-arg=--icf=all".into(),
        format!("-Clink-arg=-T{}", workspace.join("injector/link.ld").display()),
        // The bytes must not depend on whose machine this is.
        format!("--remap-path-prefix={}=cargo", cargo_home.display()),
        format!("--remap-path-prefix={}=ociseed", workspace.display()),
    ];
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--quiet", "--locked", "--package=ociseed-injector", "--profile=injector", "--target", target])
        .arg("--target-dir")
        .arg(folder)
        .current_dir(workspace)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CARGO_BUILD_BUILD_DIR", folder)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()?;
    if !status.success() {
        return Err(format!("the injector does not build for {target}").into());
    }
    Ok(fs::read(folder.join(target).join("injector/ociseed-injector"))?)
}

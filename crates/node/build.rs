//! Builds the injector and the agent for each architecture whose tools are installed, so that the CLI can embed them.

#[path = "src/programs/elf.rs"]
mod elf;

use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};
use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Each as Kubernetes and as a compiler call it.
const ARCHES: [(&str, &str); 2] = [("amd64", "x86_64"), ("arm64", "aarch64")];

/// The only C in the agent is ring's, which then needs no C library.
const C_FLAGS: &str = "-ffreestanding -DRING_CORE_NOSTDLIBINC -U_FORTIFY_SOURCE";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Target {
    arch: &'static str,
    triple: String,
    c_compiler: String,
}

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let package = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let workspace = package.ancestors().nth(2).ok_or("the package is not in the workspace")?;
    for input in ["injector", "agent", "registry/src", "registry/Cargo.toml", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }

    let mut targets = Vec::new();
    for (arch, machine) in ARCHES {
        match find_tools(arch, machine)? {
            Ok(target) => targets.push(target),
            Err(missing) => {
                println!("cargo::warning=this build has no {arch} injector: {missing}, or run `make build`");
                for name in [format!("injector-{arch}"), format!("agent-{arch}.gz"), format!("agent-{arch}.sha256")] {
                    fs::write(out.join(name), "")?;
                }
            }
        }
    }
    if targets.is_empty() {
        return Ok(());
    }

    // Each alone, so that the injector gets none of the features that the agent asks of their common crates.
    let folder = build_folder(&out);
    build(workspace, &folder, "injector", &targets)?;
    build(workspace, &folder, "agent", &targets)?;
    for Target { arch, triple, .. } in &targets {
        let injector = fs::read(folder.join(triple).join("injector/ociseed-injector"))?;
        elf::check_injector(&injector, arch).map_err(|cause| format!("the {arch} injector {cause}"))?;
        fs::write(out.join(format!("injector-{arch}")), injector)?;

        let agent = fs::read(folder.join(triple).join("agent/ociseed-agent"))?;
        elf::check_static(&agent, arch).map_err(|cause| format!("the {arch} agent {cause}"))?;
        let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
        gzip.write_all(&agent)?;
        fs::write(out.join(format!("agent-{arch}.gz")), gzip.finish()?)?;
        let sha256: String = Sha256::digest(&agent).iter().map(|byte| format!("{byte:02x}")).collect();
        fs::write(out.join(format!("agent-{arch}.sha256")), sha256)?;
    }
    Ok(())
}

/// The inner error says what to install. Cargo is told to try again when that may have happened.
fn find_tools(arch: &'static str, machine: &str) -> Result<std::result::Result<Target, String>> {
    let triple = format!("{machine}-unknown-linux-musl");
    let sysroot = Command::new(env::var("RUSTC")?).args(["--print", "sysroot"]).output()?;
    let rustlib = Path::new(String::from_utf8(sysroot.stdout)?.trim()).join("lib/rustlib");
    let mut libraries = fs::read_dir(rustlib.join(&triple).join("lib")).into_iter().flatten().flatten();
    if !libraries.any(|library| library.file_name().to_string_lossy().starts_with("libpanic_abort-")) {
        println!("cargo::rerun-if-changed={}", rustlib.display());
        return Ok(Err(format!("run `rustup target add {triple}`")));
    }
    let Some(c_compiler) = c_compiler(machine, &triple) else {
        println!("cargo::rerun-if-changed=/usr/bin");
        return Ok(Err(format!("install {machine}-linux-gnu-gcc or clang")));
    };
    Ok(Ok(Target { arch, triple, c_compiler }))
}

/// The one that the user names as the `cc` crate has it, or else the first that runs.
fn c_compiler(machine: &str, triple: &str) -> Option<String> {
    let variable = c_variable("CC", triple);
    println!("cargo::rerun-if-env-changed={variable}");
    if let Ok(named) = env::var(variable) {
        return Some(named);
    }
    let mut candidates = vec![format!("{machine}-linux-gnu-gcc"), format!("{machine}-linux-musl-gcc")];
    if env::consts::OS == "linux" && env::consts::ARCH == machine {
        candidates.push("cc".into());
    }
    candidates.push("clang".into());
    let runs = |name: &String| Command::new(name).arg("--version").output().is_ok_and(|output| output.status.success());
    candidates.into_iter().find(runs)
}

fn c_variable(name: &str, triple: &str) -> String {
    format!("{name}_{}", triple.replace('-', "_"))
}

/// Apart from the outer build, whose lock is held, but shared by its profiles, so that the programs are built once.
fn build_folder(out: &Path) -> PathBuf {
    let target_folder = out.ancestors().take(6).find(|folder| folder.join("CACHEDIR.TAG").exists());
    target_folder.unwrap_or(out).join("injectors")
}

/// `program` also names its profile.
fn build(workspace: &Path, folder: &Path, program: &str, targets: &[Target]) -> Result<()> {
    let home = || env::home_dir().unwrap_or_default().join(".cargo");
    let cargo_home = env::var_os("CARGO_HOME").map_or_else(home, PathBuf::from);
    let flags = [
        // rust-lld links for either architecture, from any host.
        "-Clinker=rust-lld".into(),
        "-Crelocation-model=static".into(),
        "-Clink-arg=--icf=all".into(),
        "-Clink-arg=-O2".into(),
        // The feature `no-backtraces` replaces one function of the unwinder.
        "-Clink-arg=--allow-multiple-definition".into(),
        format!("-Clink-arg=-T{}", workspace.join("injector/link.ld").display()),
        // The bytes must not depend on whose machine this is.
        format!("--remap-path-prefix={}=cargo", cargo_home.display()),
        format!("--remap-path-prefix={}=ociseed", workspace.display()),
    ];
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo
        .args(["build", "--quiet", "--locked", "--package", &format!("ociseed-{program}"), "--profile", program])
        .arg("--features=ociseed-injector/no-backtraces")
        .arg("--target-dir")
        .arg(folder)
        .current_dir(workspace)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("CARGO_BUILD_BUILD_DIR", folder)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        // Those are meant for this machine's own compiler.
        .env_remove("CFLAGS");
    for Target { triple, c_compiler, .. } in targets {
        cargo.args(["--target", triple]);
        cargo.env(c_variable("CC", triple), c_compiler).env(c_variable("CFLAGS", triple), C_FLAGS);
    }
    if !cargo.status()?.success() {
        return Err(format!("the {program} does not build").into());
    }
    Ok(())
}

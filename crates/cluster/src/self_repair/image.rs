//! Keeps the image of the CLI among the seed's images, for as long as the seed has self-repair.

use crate::change::Base;
use crate::model::{Request, Result, SeedSpec};
use ociseed_base::Problem;
use ociseed_images::artifacts::program;
use ociseed_images::{Image, Images, edit};
use ociseed_node::{Arch, arch_of_static_program};
use ociseed_registry::digest::Digest;
use ociseed_registry::name::ImageName;

pub const REPOSITORY: &str = "ociseed.local/self-repair";
const RELEASE: &str = env!("CARGO_PKG_VERSION");

struct Program {
    bytes: Vec<u8>,
    arch: Arch,
}

impl Program {
    /// `None` if none was named, and the one that runs is not static.
    fn of(request: &Request) -> Result<Option<Self>, Problem> {
        let path = match &request.program {
            Some(path) => path.clone(),
            None => {
                std::env::current_exe().map_err(|cause| Problem::new(format!("cannot find ociseed itself: {cause}")))?
            }
        };
        let bytes =
            std::fs::read(&path).map_err(|cause| Problem::new(format!("cannot read {}: {cause}", path.display())))?;
        match arch_of_static_program(&bytes) {
            Some(arch) => Ok(Some(Self { bytes, arch })),
            None if request.program.is_none() => Ok(None),
            None => Err(with_way_out(format!("{} is not a static Linux program for amd64 or arm64", path.display()))),
        }
    }

    fn tag(&self) -> String {
        format!("{RELEASE}-{}", &Digest::of(&self.bytes).hex()[..12])
    }
}

fn with_way_out(message: String) -> Problem {
    Problem::new(message)
        .hint(format!("name the static ociseed {RELEASE} for the nodes with --program FILE; `make dist` builds it"))
}

pub fn is_its_name(name: &str) -> bool {
    name.strip_prefix(REPOSITORY).is_some_and(|rest| rest.starts_with([':', '@']))
}

pub fn is_its_image(image: &Image) -> bool {
    is_its_name(&image.alias_of.as_ref().unwrap_or(&image.name).to_string())
}

/// How many of `images` are the user's.
pub fn others_in(images: &Images) -> usize {
    images.named.iter().filter(|image| !is_its_image(image)).count()
}

/// The program that is to replace that of the `old` seed. `None` if that one stays.
fn successor(request: &Request, old: Option<&SeedSpec>) -> Result<Option<Program>, Problem> {
    let old = old.and_then(|old| old.self_repair.as_ref());
    let mut program = Program::of(request)?;
    // The CLI may run on a machine that is unlike the nodes.
    if let Some(old) = old
        && request.program.is_none()
    {
        program.take_if(|program| program.arch != old.arch);
    }
    match (program, old) {
        (Some(program), Some(old)) if program.tag() == old.tag => Ok(None),
        (Some(program), _) => Ok(Some(program)),
        (None, Some(old)) if old.tag.starts_with(&format!("{RELEASE}-")) => Ok(None),
        // It might not be able to read what this release writes.
        (None, Some(old)) => Err(with_way_out(format!("the seed's self-repair runs another release, {}", old.tag))),
        (None, None) => {
            Err(with_way_out("--self-repair needs a static Linux program, and this ociseed is none".into()))
        }
    }
}

/// Whether an `add` would give the seed's self-repair another program.
pub fn is_outdated(request: &Request, spec: &SeedSpec) -> Result<bool> {
    Ok(spec.self_repair.is_some() && successor(request, Some(spec))?.is_some())
}

/// `images`, with the one that self-repair is to run and no other of that name. A source may have one, as a backup does, but
/// nothing vouches for it, and it would get the rights of self-repair. `base` is the seed that the command goes on from.
pub fn with_its_image(request: &Request, images: Images, base: Option<&Base>) -> Result<Images> {
    let old = base.map(|base| &base.spec);
    let mut images = images;
    if images.named.iter().any(is_its_image) {
        images = edit::keep(images, |_| true, is_its_image);
    }
    if !request.settings(old).has_self_repair() {
        return Ok(images);
    }
    let running = base.and_then(running_image);
    // A seed that has lost the image needs a program, whichever one its record names.
    let old_with_its_image = if running.is_some() { old } else { None };
    let its_image = match (successor(request, old_with_its_image)?, running) {
        (Some(program), _) => {
            let name = ImageName::full(&format!("{REPOSITORY}:{}", program.tag())).map_err(anyhow::Error::from)?;
            program::image(name, &program.bytes, program.arch.name())?
        }
        (None, running) => running.unwrap_or_default(),
    };
    Ok(edit::merge(images, its_image))
}

/// `None` if the seed has none, or a damaged one.
fn running_image(base: &Base) -> Option<Images> {
    let digest = &base.spec.self_repair.as_ref()?.digest;
    if !base.images.content.blobs.contains_key(digest) {
        return None;
    }
    let is_that_one = |image: &Image| is_its_image(image) && image.descriptor.digest == *digest;
    Some(edit::keep(base.images.clone(), is_that_one, |_| false))
}

/// For `rm`, which would otherwise succeed and remove nothing.
pub fn refuse_to_remove_only_its_image(spec: &SeedSpec, before: &Images, after: &Images) -> Result<(), Problem> {
    if spec.self_repair.is_none() || others_in(before) != others_in(after) {
        return Ok(());
    }
    let turn_off = spec.seed.command("add --no-self-repair");
    Err(Problem::new("the seed's self-repair runs from that image").hint(format!("{turn_off} removes both")))
}

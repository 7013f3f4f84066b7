//! What an admission webhook has done to one of our pods. Each pod bears a list of the containers that we sent, so this
//! can be told of any pod, whichever run or controller made it.

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, PodTemplateSpec};
use ociseed_kube::{Labels, Metadata};
use ociseed_registry::name::ImageName;

const ANNOTATION: &str = "ociseed/containers";

/// A container that is not as we sent it.
pub struct Mutation<'a> {
    pub container: &'a str,
    pub image: &'a str,
    /// The image that we named. `None` for a container that was added.
    pub sent: Option<String>,
}

pub fn containers(spec: &Option<PodSpec>) -> impl Iterator<Item = &Container> {
    spec.iter().flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers))
}

/// For a template whose containers are final.
pub fn with_list(mut template: PodTemplateSpec) -> PodTemplateSpec {
    let images = containers(&template.spec).map(|own| (own.name.clone(), own.image.clone().unwrap_or_default()));
    let list = serde_json::json!(Labels::from_iter(images)).to_string();
    template.metadata.get_or_insert_default().annotate(ANNOTATION, list);
    template
}

/// An image that was only pinned to a digest, or written out in full, has not changed.
pub fn of(pod: &Pod) -> Vec<Mutation<'_>> {
    let Some(list) = pod.metadata.annotation(ANNOTATION).and_then(|text| serde_json::from_str::<Labels>(text).ok())
    else {
        return Vec::new();
    };
    let repository = |name: &str| ImageName::full(name).map_or(name.into(), |own| own.repository.to_string());
    let all = containers(&pod.spec).map(|own| Mutation {
        container: &own.name,
        image: own.image.as_deref().unwrap_or_default(),
        sent: list.get(&own.name).cloned(),
    });
    all.filter(|own| own.sent.as_ref().is_none_or(|sent| repository(sent) != repository(own.image))).collect()
}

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
    let mut images = Labels::new();
    for container in containers(&template.spec) {
        images.insert(container.name.clone(), container.image.clone().unwrap_or_default());
    }
    template.metadata.get_or_insert_default().annotate(ANNOTATION, serde_json::json!(images).to_string());
    template
}

/// An image that was only given a digest, or written out in full, has not changed.
pub fn of(pod: &Pod) -> Vec<Mutation<'_>> {
    let mut mutations = Vec::new();
    let Some(list) = pod.metadata.annotation(ANNOTATION) else { return mutations };
    let Ok(sent_images) = serde_json::from_str::<Labels>(list) else { return mutations };
    for container in containers(&pod.spec) {
        let image = container.image.as_deref().unwrap_or_default();
        let sent = sent_images.get(&container.name).cloned();
        if sent.as_ref().is_none_or(|sent| repository_of(sent) != repository_of(image)) {
            mutations.push(Mutation { container: &container.name, image, sent });
        }
    }
    mutations
}

fn repository_of(image: &str) -> String {
    ImageName::full(image).map_or(image.into(), |name| name.repository.to_string())
}

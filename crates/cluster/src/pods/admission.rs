//! Explains what webhooks, policies and OpenShift's constraints do to our pods, and how to exempt the seed.

use crate::model::{Failure, Fault, MANAGED_BY, Mutation, Node, OCISEED, POD_SECURITY, Seed, StandIn, mutation};
use k8s_openapi::api::core::v1::Pod;
use ociseed_base::Problem;
use ociseed_kube::selector::Selector;
use ociseed_kube::{Labels, Refusal};

pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

fn how_to_exempt(seed: &Seed, from: &str, kinds: &str) -> String {
    format!(
        "exempt the seed from that {from}, by its namespace ({NAME_LABEL}={}) or its label ({MANAGED_BY}={OCISEED}); {} lists them",
        seed.namespace,
        seed.kubectl(&format!("get {kinds}"))
    )
}

/// `consequence` follows the image that is at fault.
pub fn changed(seed: &Seed, Mutation { container, image, sent }: &Mutation, consequence: &str) -> Failure {
    let change = match sent {
        Some(sent) => format!("it replaced the image {sent} with {image}"),
        None => format!("it added the container {container} with the image {image}"),
    };
    let problem = Problem::new(format!("a webhook changed the seed's pod: {change}, {consequence}"))
        .hint(how_to_exempt(seed, "webhook", "mutatingwebhookconfigurations"))
        .hint("if it has an opt-out for pods, set that with --label or --annotation");
    Failure::new(Fault::Webhook, problem)
}

/// For a pod that is to pull from the seed.
pub fn redirected(seed: &Seed, pod: &Pod) -> Option<Failure> {
    let mutation = mutation::of(pod).into_iter().find(|mutation| mutation.sent.is_some())?;
    Some(changed(seed, &mutation, "so no node would pull from the seed"))
}

/// What a real run would most likely fail on. Only that can tell for sure, since nodes list only some of their images.
pub fn absent_images(seed: &Seed, pod: &Pod, nodes: &[Node]) -> Vec<Problem> {
    let mut problems = Vec::new();
    for mutation in mutation::of(pod) {
        if nodes.iter().any(|node| node.holds(mutation.image)) {
            continue;
        }
        let consequence = match mutation.sent {
            Some(_) => "which no node is known to have",
            None => "which no node is known to have; the seed starts only if nodes can pull it",
        };
        problems.push(*changed(seed, &mutation, consequence).problem);
    }
    problems
}

/// Adds what a refusal of `pod` does not say by itself.
pub fn explain_refusal(seed: &Seed, pod: &Pod, failure: Failure) -> Failure {
    let problem = match failure.refusal() {
        Some(Refusal::Policy) => explain_policy(seed, pod, &failure.problem),
        Some(Refusal::Scc) => explain_scc(seed, pod),
        _ => return failure,
    };
    Failure::new(failure.fault, problem)
}

fn explain_policy(seed: &Seed, pod: &Pod, refusal: &Problem) -> Problem {
    let images: Vec<&str> =
        mutation::containers(&pod.spec).filter_map(|container| container.image.as_deref()).collect();
    let kinds = "validatingadmissionpolicybindings,validatingwebhookconfigurations";
    let mut problem = Problem { hints: Vec::new(), ..refusal.clone() }
        .details([format!("the pod's image is {}", images.join(", "))])
        .hint(how_to_exempt(seed, "policy", kinds));
    let words = refusal.message.to_lowercase();
    if ["image", "registr", "repo"].iter().chain(&images).any(|sign| words.contains(sign)) {
        return problem.hint("or have it allow that image; --carrier IMAGE replaces the one that the seed runs in");
    }
    problem.hints.extend(refusal.hints.clone());
    problem
}

fn explain_scc(seed: &Seed, pod: &Pod) -> Problem {
    let Seed { name, namespace, .. } = seed;
    let scc = needed_scc(pod);
    Problem::new(format!("OpenShift refuses the pod, since the ServiceAccount {name} may not use the SCC {scc}"))
        .hint(format!("run `oc adm policy add-scc-to-user {scc} -z {name} -n {namespace}`"))
}

/// The least of OpenShift's own security context constraints that admits `pod`.
pub fn needed_scc(pod: &Pod) -> &'static str {
    match &pod.spec {
        Some(spec) if spec.volumes.iter().flatten().any(|volume| volume.host_path.is_some()) => "privileged",
        Some(spec) if spec.host_network == Some(true) => "hostnetwork-v2",
        _ => "restricted-v2",
    }
}

/// Chooses one of `namespaces` that each of the named `selectors` treats as it will a new one with `labels`.
pub fn stand_in(labels: &Labels, selectors: &[(String, Selector)], namespaces: &[(String, Labels)]) -> StandIn {
    let unlike = |other: &Labels| -> Vec<String> {
        let differing = selectors.iter().filter(|(_, selector)| selector.matches(labels) != selector.matches(other));
        differing.map(|(name, _)| name.clone()).collect()
    };
    // Policy engines exempt the system's namespaces, and Pod Security would refuse a pod before a policy sees it.
    let best = namespaces.iter().min_by_key(|(name, labels)| {
        let is_strict = labels.get(POD_SECURITY).is_some_and(|level| level != "privileged");
        (unlike(labels).len(), name.starts_with("kube-"), is_strict, name != StandIn::USUAL)
    });
    match best {
        Some((name, labels)) => StandIn { namespace: name.clone(), unlike: Some(unlike(labels)) },
        None => StandIn::default(),
    }
}

/// For a dry run that no existing namespace can answer.
pub fn unknowable(seed: &Seed, unlike: &[String]) -> Option<Problem> {
    let namespace = &seed.namespace;
    let message = format!(
        "a dry run cannot tell what these webhooks or policies do to the seed, since they treat no existing namespace like {namespace}:"
    );
    let create = seed.kubectl(&format!("create namespace {namespace}"));
    let problem = Problem::new(message).details(unlike.iter().cloned());
    problem.hint(format!("run {create}, and then the dry run again")).if_it_has_details()
}

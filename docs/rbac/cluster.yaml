# Bind these across the cluster. Without the first, pass --carrier; without the second, name an existing namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-survey}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  # Optional: tells free capacity, and which images need a pull secret.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
# `rm`, `prune` and `down` stop unless they can see what needs an image. That takes in every custom resource, and Helm keeps
# its releases in Secrets. So this role reads all Secrets: give it to admins only.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-workloads}
rules:
  - {apiGroups: ["*"], resources: ["*"], verbs: [list]}
---
# `down` deletes the namespace only if it may also list everything in it, and so can tell that it is empty.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-namespace}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch, create, delete]}
---
# For --storage node, with ociseed-survey. Whoever may make a volume can reach any folder of a node, so give it to admins only.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-node-storage}
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, create, patch, delete]}
  # Optional: tells of a misspelt --storage-class at once.
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
---
# For a seed on the only node of its cluster: it holds that node's drain once another has joined. Whoever may make an
# admission policy can block any request, so give it to admins only.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-drain-hold}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [get, list, create, patch, update, delete]
  # The API server asks this of whoever makes a policy that reads the nodes.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}

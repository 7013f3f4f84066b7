# Bind these across the cluster. Without the first, pass --carrier; without the second, name an existing namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-survey}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  # Optional: tells free capacity, and which images need a pull secret.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
# `down` deletes the namespace only if it may also list everything in it, and so can tell that it is empty.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-namespace}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch, create, delete]}

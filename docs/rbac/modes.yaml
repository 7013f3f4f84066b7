# What each mode adds to ociseed-seed. Bind these in the seed's namespace too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-via-secret}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-via-stream}
rules:
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-relays}
rules:
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get, list, create, update, delete]}
---
# Optional, for two or more replicas: makes a drain wait for the last full one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-replicas}
rules:
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, create, update, delete]}
---
# With ociseed-relays and ociseed-survey.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-mirror}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [update]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}

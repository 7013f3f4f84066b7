# What each mode adds to ociseed-seed. Bind these in the seed's namespace too.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-via-stream}
rules:
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  # For lasting storage. --storage temporary needs neither.
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get, list, create, patch, update, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-relays}
rules:
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get, list, create, patch, update, delete]}
---
# Optional: makes a drain wait for the last full replica.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-replicas}
rules:
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, create, patch, update, delete]}
---
# With ociseed-relays and ociseed-survey.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-mirror}
rules:
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}

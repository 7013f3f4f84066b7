# The least that `up`, `status` and `down` need with ConfigMaps and a NodePort. Bind it in the seed's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: ociseed-seed}
rules:
  - {apiGroups: [""], resources: [configmaps, secrets, serviceaccounts, services], verbs: [get, list, create, patch, update, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, create, patch, update, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, patch, update, delete]}
  # For `status`. With it, `up` also sees at once that a running seed's node is alive.
  - {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
  # Optional: lets the nodes' pulls into a namespace that denies by default.
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, create, patch, update, delete]}
  # Optional: for `status --report`.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # Optional: explains more of the ways in which a seed gets stuck, and lets a run fit itself to a quota.
  - {apiGroups: [""], resources: [events, resourcequotas], verbs: [list, watch]}

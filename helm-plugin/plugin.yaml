# Helm 4 takes only a plugin as a post-renderer. This one runs `ociseed rewrite`, so ociseed must be on PATH.
apiVersion: v1
type: postrenderer/v1
name: ociseed
version: 0.4.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: ${HELM_PLUGIN_DIR}/rewrite

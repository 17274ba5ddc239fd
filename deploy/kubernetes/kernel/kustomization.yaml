# io_uring on the pod's own network, behind a Service.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - service.yaml

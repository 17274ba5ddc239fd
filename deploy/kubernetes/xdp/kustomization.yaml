# AF_XDP on an SR-IOV function that keeps its kernel driver.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - network.yaml
patches:
  - path: deployment.yaml

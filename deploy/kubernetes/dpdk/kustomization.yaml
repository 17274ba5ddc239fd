# DPDK on an SR-IOV function that is bound to vfio-pci.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - network.yaml
patches:
  - path: deployment.yaml

# DPDK on an SR-IOV function that keeps its kernel driver, as mlx5 does.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../dpdk
patches:
  - path: deployment.yaml
  - path: network.yaml

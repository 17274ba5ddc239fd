# What the three paths share. Apply one of ../kernel, ../xdp and ../dpdk.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - disruption-budget.yaml
  - seccomp.yaml
images:
  - name: weft
    newName: registry.example/weft # where you pushed it
    newTag: latest

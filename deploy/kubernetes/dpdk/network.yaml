# The resource's name and the addresses are examples. deployment.yaml has them too.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: weft-dpdk
  annotations:
    k8s.v1.cni.cncf.io/resourceName: example.com/sriov_vfio
spec:
  config: |
    {
      "cniVersion": "0.3.1",
      "name": "weft-dpdk",
      "type": "sriov",
      "ipam": {"type": "whereabouts", "range": "192.0.2.0/24", "range_start": "192.0.2.10"}
    }

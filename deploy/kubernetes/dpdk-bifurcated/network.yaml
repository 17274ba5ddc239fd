# The resource's name is an example. deployment.yaml has it too. Give it "isRdma": true in the
# device plugin's configuration, so that the pod gets /dev/infiniband.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: weft-dpdk
  annotations:
    k8s.v1.cni.cncf.io/resourceName: example.com/sriov_rdma

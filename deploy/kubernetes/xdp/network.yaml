# The resource's name and the addresses are examples. deployment.yaml has the name too.
# Replies leave by this interface, so it needs a route to the clients.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: weft-xdp
  annotations:
    k8s.v1.cni.cncf.io/resourceName: example.com/sriov_netdevice
spec:
  config: |
    {
      "cniVersion": "0.3.1",
      "name": "weft-xdp",
      "type": "sriov",
      "ipam": {
        "type": "whereabouts",
        "range": "192.0.2.0/24",
        "range_start": "192.0.2.10",
        "routes": [{"dst": "198.51.100.0/24", "gw": "192.0.2.1"}]
      }
    }

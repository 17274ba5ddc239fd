apiVersion: apps/v1
kind: Deployment
metadata:
  name: weft
spec:
  template:
    metadata:
      annotations:
        k8s.v1.cni.cncf.io/networks: weft-dpdk
    spec:
      containers:
        - name: weft
          # Without it, a user other than root would not have the capability below.
          command: [weft-setpriv, --inh-caps=+ipc_lock, --ambient-caps=+ipc_lock]
          # The device is the one that the plugin names in PCIDEVICE_EXAMPLE_COM_SRIOV_VFIO.
          env:
            - {name: WEFT_DRIVER, value: dpdk}
            - {name: WEFT_NETWORK_STATUS, value: /etc/pod/network-status}
            - {name: WEFT_IP, value: 192.0.2.0/24}
            - {name: WEFT_GATEWAY, value: 192.0.2.1}
          resources:
            limits: {example.com/sriov_vfio: "1"}
          securityContext:
            capabilities: {add: [IPC_LOCK]}
          volumeMounts:
            - {name: pod, mountPath: /etc/pod, readOnly: true}
      volumes:
        - name: pod
          downwardAPI:
            items:
              - path: network-status
                fieldRef:
                  fieldPath: metadata.annotations['k8s.v1.cni.cncf.io/network-status']

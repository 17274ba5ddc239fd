apiVersion: apps/v1
kind: Deployment
metadata:
  name: weft
spec:
  template:
    metadata:
      annotations:
        k8s.v1.cni.cncf.io/networks: weft-xdp
    spec:
      securityContext:
        seccompProfile: {localhostProfile: weft/xdp.json}
      containers:
        - name: weft
          # Without it, a user other than root would not have the capabilities below.
          command:
            - weft-setpriv
            - --inh-caps=+bpf,+ipc_lock,+net_admin,+net_raw
            - --ambient-caps=+bpf,+ipc_lock,+net_admin,+net_raw
          env:
            - {name: WEFT_DRIVER, value: xdp}
            - {name: WEFT_DEVICE, value: net1}
          resources:
            limits: {example.com/sriov_netdevice: "1"}
          securityContext:
            capabilities: {add: [BPF, IPC_LOCK, NET_ADMIN, NET_RAW]}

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
            # On every address, --admin would also face net1, which no NetworkPolicy covers.
            # Where pods have IPv6 addresses, write "[$(POD_IP)]:9090".
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: WEFT_ADMIN, value: "$(POD_IP):9090"}
            - {name: WEFT_DRIVER, value: xdp}
            - {name: WEFT_DEVICE, value: net1}
          resources:
            limits: {example.com/sriov_netdevice: "1"}
          securityContext:
            capabilities: {add: [BPF, IPC_LOCK, NET_ADMIN, NET_RAW]}

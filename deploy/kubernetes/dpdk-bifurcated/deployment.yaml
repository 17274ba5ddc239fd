apiVersion: apps/v1
kind: Deployment
metadata:
  name: weft
spec:
  template:
    spec:
      containers:
        - name: weft
          command:
            - weft-setpriv
            - --inh-caps=+ipc_lock,+net_admin,+net_raw
            - --ambient-caps=+ipc_lock,+net_admin,+net_raw
          resources:
            limits: {example.com/sriov_vfio: null, example.com/sriov_rdma: "1"}
          securityContext:
            capabilities: {add: [IPC_LOCK, NET_ADMIN, NET_RAW]}

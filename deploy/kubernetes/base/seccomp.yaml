# Copies the image's seccomp profiles to where each node's kubelet looks for them.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weft-seccomp
  namespace: kube-system # a hostPath is refused under the baseline Pod Security level
spec:
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: weft-seccomp
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: install
          image: weft
          args: [cp, --recursive, /usr/share/weft/seccomp/., /profiles]
          resources: &resources
            limits: {cpu: 10m, memory: 32Mi}
          securityContext:
            runAsUser: 0 # the directory's owner
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: profiles, mountPath: /profiles}
      containers:
        - name: rest
          image: weft
          args: [sleep, infinity]
          resources: *resources
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: profiles
          hostPath: {path: /var/lib/kubelet/seccomp/weft, type: DirectoryOrCreate}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: weft
spec:
  replicas: 2
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: weft
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      # A Service named weft-x would set WEFT_X_PORT, and Weft reads its options from WEFT_*.
      enableServiceLinks: false
      # The delay, the drain, and time for the steps after them.
      terminationGracePeriodSeconds: 45
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532 # the image's. Said here, it can be made the owner of a device
        runAsGroup: 65532
        seccompProfile: {type: Localhost, localhostProfile: weft/io_uring.json}
      containers:
        - name: weft
          image: weft
          args: [weft-httpd]
          env:
            - {name: WEFT_LISTEN, value: ":8080"}
            - {name: WEFT_ADMIN, value: ":9090"}
            - {name: WEFT_HUGEPAGES, value: "on"}
            # It goes on accepting while the pod's removal reaches every node.
            - {name: WEFT_SHUTDOWN_DELAY, value: 5s}
            - {name: WEFT_DRAIN, value: 25s}
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 9090}
          # Requests default to these. With the static CPU manager, whole CPUs are the pod's alone.
          resources:
            limits: {cpu: "2", memory: 512Mi, hugepages-2Mi: 256Mi}
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}

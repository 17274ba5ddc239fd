apiVersion: v1
kind: Service
metadata:
  name: weft
spec:
  selector:
    app.kubernetes.io/name: weft
  ports:
    - {name: http, port: 80, targetPort: http}

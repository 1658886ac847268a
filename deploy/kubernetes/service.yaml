apiVersion: v1
kind: Service
metadata:
  name: baton
spec:
  selector:
    app.kubernetes.io/name: baton
  ports:
    - name: grpc
      port: 7470
      targetPort: grpc
      # Lets a mesh balance calls, and not whole connections.
      appProtocol: grpc
    - name: http
      port: 7471
      targetPort: http
      appProtocol: http

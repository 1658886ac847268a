apiVersion: apps/v1
kind: Deployment
metadata:
  name: baton
spec:
  replicas: 3
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: baton
  template:
    metadata:
      labels:
        app.kubernetes.io/name: baton
    spec:
      automountServiceAccountToken: false
      # A Service named baton would otherwise add BATON_* variables of its own.
      enableServiceLinks: false
      # More than --drain-delay and --drain-timeout together.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: baton
      containers:
        - name: baton
          image: baton
          args:
            - serve
            # For a mesh that encrypts the traffic. Without one, give --tls-cert and --tls-key
            # in its place, and set the probes' scheme to HTTPS.
            - --allow-plaintext
            - --keyring=/etc/baton/keyring.json
            - --drain-delay=10s
            - --drain-timeout=10s
            - --log-format=json
          env:
            - name: BATON_DATABASE
              valueFrom:
                secretKeyRef:
                  name: baton-database
                  key: url
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            # The Service's names. The HTTP port refuses any other, so add that of an Ingress.
            - name: BATON_ALLOW_HOST
              value: baton,baton.$(NAMESPACE),baton.$(NAMESPACE).svc,baton.$(NAMESPACE).svc.cluster.local
          ports:
            - name: grpc
              containerPort: 7470
            - name: http
              containerPort: 7471
          # Nothing is answered until the database is migrated, which may wait ten minutes for a lock.
          startupProbe:
            httpGet:
              path: /livez
              port: http
            periodSeconds: 2
            failureThreshold: 330
          livenessProbe:
            httpGet:
              path: /livez
              port: http
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          resources:
            requests:
              cpu: 500m
              memory: 256Mi
            limits:
              memory: 1Gi
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /var/lib/baton
            - name: keyring
              mountPath: /etc/baton
              readOnly: true
      volumes:
        # Holds only admin.token, which is written at every start.
        - name: data
          emptyDir:
            medium: Memory
            sizeLimit: 1Mi
        - name: keyring
          secret:
            secretName: baton-keyring
            defaultMode: 0440

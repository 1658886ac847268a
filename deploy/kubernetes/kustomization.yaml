# Needs the Secrets baton-keyring and baton-database. See docs/production.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
images:
  # No image is published: build deploy/Dockerfile, and name your registry here.
  - name: baton
    newName: registry.example.com/baton
    newTag: 0.2.0

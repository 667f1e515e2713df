# A pod that is prepared by an init container, watched by a sidecar, and configured from outside.
#
#   kubectl apply -f examples/configured.yaml
#   kubectl logs configured --follow
#   kubectl patch configmap settings -p '{"data": {"greeting": "bonjour"}}'
#
# The file changes under the running container. The variable keeps its value until a restart.
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  greeting: hello
---
apiVersion: v1
kind: Pod
metadata:
  name: configured
spec:
  terminationGracePeriodSeconds: 2
  volumes:
    - {name: settings, configMap: {name: settings}}
    - {name: scratch, emptyDir: {}} # Lasts as long as the pod, and is shared by its containers.
  initContainers:
    - name: prepare # Runs to its end before anything else starts.
      image: busybox
      command: [sh, -c, echo world > /scratch/name]
      volumeMounts: [{name: scratch, mountPath: /scratch}]
    - name: clock # A sidecar: it starts before the main container, and stops after it.
      restartPolicy: Always
      image: busybox
      command: [sh, -c, 'while sleep 1; do date +%T > /scratch/time; done']
      volumeMounts: [{name: scratch, mountPath: /scratch}]
  containers:
    - name: main
      image: busybox
      env:
        - name: GREETING
          valueFrom:
            configMapKeyRef: {name: settings, key: greeting}
      command: [sh, -c, 'while sleep 2; do echo "$GREETING, or" $(cat /settings/greeting; echo; cat /scratch/*); done']
      volumeMounts:
        - {name: settings, mountPath: /settings}
        - {name: scratch, mountPath: /scratch}
      livenessProbe: # Three failures in a row restart this container.
        exec: {command: [test, -e, /scratch/name]}
      resources:
        requests: {cpu: 10m}
        limits: {cpu: 200m, memory: 32Mi}

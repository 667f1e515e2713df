#!/bin/sh
# `quorumpi lesson reset`. Students keep their kubeconfigs, and find their namespaces empty.

names() {
    kubectl get "$@" --output 'jsonpath={.items[*].metadata.name}'
}

# Definitions go first, and take their objects with them.
kubectl delete customresourcedefinitions --all

for namespace in $(names namespaces --selector '!quorumpi.io/student'); do
    case $namespace in
    default | kube-system | kube-public | kube-node-lease | quorumpi-students) ;;
    *) kubectl delete namespace "$namespace" --ignore-not-found ;;
    esac
done

for namespace in default $(names namespaces --selector quorumpi.io/student); do
    sweep() {
        kubectl delete --namespace "$namespace" --now "$1" --field-selector "metadata.name!=${2:--}"
    }
    sweep horizontalpodautoscalers,cronjobs,jobs,deployments,statefulsets,daemonsets
    sweep replicasets,replicationcontrollers,poddisruptionbudgets,ingresses,routes,networkpolicies
    sweep pods,persistentvolumeclaims,secrets,leases,roles
    sweep services kubernetes
    sweep configmaps kube-root-ca.crt
    sweep serviceaccounts default
    sweep rolebindings student
    # A student's quota is the instructor's.
    [ "$namespace" != default ] || sweep resourcequotas,limitranges
done

for node in $(names nodes); do
    kubectl uncordon "$node"
    for key in $(field "node/$node" '.spec.taints[*].key'); do
        case $key in
        node.kubernetes.io/* | node-role.kubernetes.io/*) ;;
        *) kubectl taint node "$node" "$key-" ;;
        esac
    done
done

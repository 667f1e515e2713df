"""Lists and watches with the official Python client, and prints what it sees."""

from kubernetes import client, config, watch  # type: ignore[import-not-found]

config.load_kube_config()
core = client.CoreV1Api()

token = None
while True:
    page = core.list_namespace(limit=2, _continue=token)
    print("page", *(item.metadata.name for item in page.items))
    if not (token := page.metadata._continue):
        break
for pod in core.list_pod_for_all_namespaces().items:
    print("pod", pod.metadata.name, pod.status.phase)
for node in core.list_node().items:
    print("node", node.metadata.name)

since = core.list_namespaced_config_map("default").metadata.resource_version
core.create_namespaced_config_map("default", {"metadata": {"name": "seen"}})
core.patch_namespaced_config_map("seen", "default", {"data": {"a": "b"}})
core.delete_namespaced_config_map("seen", "default")
for event in watch.Watch().stream(
    core.list_namespaced_config_map, "default", resource_version=since, timeout_seconds=60
):
    print(event["type"], event["object"].metadata.name)
    if event["type"] == "DELETED":
        break

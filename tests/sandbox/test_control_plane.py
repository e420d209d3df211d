from tests.support.objects import pod


def test_a_pod_that_is_deleted_before_its_bind_fails(kube):
    """No kubelet ends it, and a Job with a failure policy replaces only a pod that has ended."""
    kube.create(pod("p"))
    kube.patch("pods", "p", {"metadata": {"finalizers": ["example.com/keep"]}})
    kube.delete("pods", "p")
    assert "nodeName" not in kube.wait_phase("p", "Failed")["spec"]

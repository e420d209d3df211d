import subprocess

from services.sandbox.programs import program
from shared.processes import MUSTER_COMMAND
from shared.resources import all_crds


def test_kubectl_takes_the_printed_crds_as_those_that_muster_needs(control_plane):
    printed = subprocess.run([*MUSTER_COMMAND, "crds"], capture_output=True, check=True).stdout
    kubectl = [
        program("kubectl"),
        f"--kubeconfig={control_plane.kubeconfig}",
        f"--cache-dir={control_plane.directory / 'kubectl'}",
    ]
    replace = [*kubectl, "replace", "--dry-run=server", "--output=name", "--filename=-"]
    taken = subprocess.run(replace, input=printed, stdout=subprocess.PIPE, check=True).stdout
    names = [line.partition("/")[2] for line in taken.decode().split()]
    assert names == [crd["metadata"]["name"] for crd in all_crds()]

"""A gRPC client in Python, made from the project's .proto files as a user would make one."""

import functools
import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc

ROOT = Path(__file__).resolve().parent.parent.parent


@functools.cache
def generated():
    """The modules, by name."""
    names = "service_pb2", "service_pb2_grpc", "report_pb2", "control_pb2", "control_pb2_grpc"
    names += "fleet_pb2", "fleet_pb2_grpc"
    with tempfile.TemporaryDirectory() as directory:
        outputs = f"--python_out={directory}", f"--grpc_python_out={directory}"
        files = [path.relative_to(ROOT) for path in ROOT.glob("proto/*.proto")]
        protoc = sys.executable, "-m", "grpc_tools.protoc", "-I."
        subprocess.run([*protoc, *outputs, *files], cwd=ROOT, check=True, timeout=60)
        sys.path.insert(0, directory)
        modules = {name: importlib.import_module(f"proto.{name}") for name in names}
        sys.path.remove(directory)
    return modules


def open_channel(address, trust=None):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    if trust is None:
        return grpc.insecure_channel(address, options)
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(trust.read_bytes()), options)


def code_of(call):
    try:
        call()
    except grpc.RpcError as error:
        return error.code().name
    return "OK"

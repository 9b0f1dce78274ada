"""Servers on loopback that answer as `shakedown serve` does, with what a test gives them."""

import contextlib
import http.server
import json
import threading
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import grpc
from clients import generated
from google.protobuf import json_format


def write_report_html(shakedown, report):
    """The program writes its files for this report, which is a dict. Returns the page's URL."""
    pb, stubs = generated()["service_pb2"], generated()["service_pb2_grpc"]
    message = json_format.ParseDict(report, generated()["report_pb2"].Report())

    class Runs(stubs.RunsServicer):
        def GetStatus(self, query, context):
            return pb.RunStatus(summary={"state": "FINISHED"})

        def GetReport(self, query, context):
            return message

        def GetRecords(self, query, context):
            return pb.Records()

    server = grpc.server(ThreadPoolExecutor(1))
    stubs.add_RunsServicer_to_server(Runs(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        shakedown("report", message.run_id, "--coordinator", address, "--out", "out")
    finally:
        server.stop(0).wait(10)
    assert shakedown.saved_report()["run_id"] == message.run_id
    return (shakedown.directory / "out/report.html").as_uri()


def as_served(message_type, fields):
    """Checked against the .proto, and with the zeros and empty lists that the service writes."""
    message = json_format.ParseDict(fields, message_type())
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


@contextlib.contextmanager
def serving_page(page, routes):
    """Gives its URL. `routes` has the JSON for each path, and may change meanwhile."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path = urllib.parse.unquote(urllib.parse.urlsplit(self.path).path)
            answer = routes.get(path, {"error": "there is no such route"})
            self.send_response(200 if path == "/" or path in routes else 404)
            self.send_header("Content-Type", "text/html" if path == "/" else "application/json")
            self.end_headers()
            self.wfile.write((page if path == "/" else json.dumps(answer)).encode())

        def log_message(self, *words):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
